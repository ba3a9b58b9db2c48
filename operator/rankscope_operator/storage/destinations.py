"""Which bucket a namespace may write to, and as whom. No I/O."""

import json
from dataclasses import dataclass, replace
from typing import Any

from rankscope import names
from rankscope.api.spec import Destination
from rankscope.cluster import secrets
from rankscope.messages import about_storage
from rankscope.storage import Access, Location
from rankscope_operator.settings import Settings

_GOOGLE = "googleapis.com"
_GOOGLE_TOKEN_URLS = ("https://oauth2.googleapis.com/token", "https://accounts.google.com/o/oauth2/token")


class DestinationRefused(Exception):
    pass


class SecretMissing(DestinationRefused):
    pass


@dataclass(frozen=True)
class Route:
    location: Location
    access: Access  # with no keys yet
    secret: tuple[str, str] | None  # namespace and name
    is_tenants: bool


def _same(one: str | None, other: str | None) -> bool:
    return (one or "").rstrip("/") == (other or "").rstrip("/")


def check_endpoint(url: str, what: str, settings: Settings) -> None:
    if not any(
        _same(url, allowed) for allowed in (*settings.allowed_endpoints, settings.destination.endpoint) if allowed
    ):
        raise DestinationRefused(f"{what} is not among the chart's allowedEndpoints. Ask your administrator to add it.")


def route(requested: Destination | None, namespace: str, settings: Settings) -> Route:
    requested, default = requested or Destination(), settings.destination
    if not (url := requested.url or default.url):
        raise DestinationRefused(about_storage.NO_DESTINATION())
    try:
        location, shared = Location.parse(url), Location.parse(default.url) if default.url else None
    except ValueError as error:
        raise DestinationRefused(f"{error}.") from None
    # The chart's endpoint is the cluster's idea of "S3", and its region and encryption go with its bucket.
    on_shared_service = (
        shared and shared.scheme == location.scheme and _same(requested.endpoint or default.endpoint, default.endpoint)
    )
    access = Access(endpoint=requested.endpoint, region=requested.region)
    if shared and on_shared_service:
        access = Access(endpoint=default.endpoint or None, region=requested.region)
        if shared.bucket == location.bucket:
            access = replace(
                access,
                region=requested.region or default.region or None,
                server_side_encryption=default.server_side_encryption or None,
                kms_key_id=default.kms_key_id or None,
            )

    if requested.secret_ref:
        if requested.endpoint:
            check_endpoint(requested.endpoint, f"The endpoint {requested.endpoint}", settings)
        return Route(location, access, (namespace, requested.secret_ref.name), is_tenants=True)

    own = shared and (location == shared or shared.join(namespace).contains(location))
    if not (own and on_shared_service) or (requested.region and requested.region != default.region):
        allowed = f"only the chart's ({default.url}), as it is," if shared else "no destination"
        raise DestinationRefused(about_storage.SECRET_NEEDED(allowed=allowed))
    secret = (settings.namespace, default.secret_name) if default.secret_name else None
    return Route(location, access, secret, is_tenants=False)


def _google_key(text: str, name: str, settings: Settings) -> str:
    """Only what a plain key needs. Other kinds of credentials file can name files to read and programs to run."""
    try:
        key = json.loads(text)
        usable = key["type"] == "service_account" and key.get("universe_domain", _GOOGLE) == _GOOGLE
        fields = {field: str(key[field]) for field in ("type", "client_email", "private_key", "token_uri")}
    except (ValueError, KeyError, TypeError, RecursionError):
        usable = False
    if not usable:
        raise DestinationRefused(f"{name} does not hold the JSON key of a Google service account.")
    if fields["token_uri"] not in _GOOGLE_TOKEN_URLS:
        check_endpoint(fields["token_uri"], f"The token_uri in {name}", settings)
    return json.dumps(fields | {"private_key_id": str(key.get("private_key_id", ""))})


def with_secret(way: Route, secret: dict[str, Any] | None, settings: Settings) -> Access:
    assert way.secret
    name = "Secret " + "/".join(way.secret)
    labelled = secret and (secret["metadata"].get("labels") or {}).get(names.STORAGE_LABEL) == "true"
    if secret is None or (way.is_tenants and not labelled):
        # One sentence for both, so that the status does not reveal which Secrets exist.
        label = f' with the label {names.STORAGE_LABEL}: "true"' if way.is_tenants else ""
        raise SecretMissing(about_storage.SECRET_MISSING(secret=name + label))
    data = secrets.entries(secret)
    if way.location.scheme == "gs":
        if not (text := secrets.google_key(data)):
            raise DestinationRefused(f"{name} needs the key credentials.json, with a service account's JSON key.")
        return replace(way.access, google_key=_google_key(text, name, settings))
    access = replace(way.access, ca=data.get("ca.crt") or None)
    if keys := secrets.s3_keys(data):
        return replace(access, s3_keys=keys)
    if not way.is_tenants and access.ca:
        return access  # the chart's Secret may hold just a CA, beside the operator's identity
    raise DestinationRefused(f"{name} needs the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
