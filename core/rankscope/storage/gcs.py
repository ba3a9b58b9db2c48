"""Google Cloud Storage. A grant is a resumable upload session, so it needs no key that can sign."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import requests
from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth_errors
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.oauth2 import service_account

from rankscope.records.protocol import PART_BYTES, Grant
from rankscope.retry import is_retryable_status
from rankscope.storage.store import (
    Access,
    NoSuchObject,
    StorageRefused,
    StorageUnavailable,
    VersionChanged,
    unreachable,
)

# The library would retry for two minutes. The callers decide that, and say in the status that they wait.
_ONCE = {"timeout": (5, 30), "retry": None}
_SESSIONS_AT_ONCE = 32


class GcsStore:
    def __init__(self, bucket: str, access: Access) -> None:
        self._name = bucket
        self._endpoint = access.endpoint or "https://storage.googleapis.com"
        self._kms_key = access.kms_key_id
        try:
            key = access.google_key and json.loads(access.google_key)
            credentials = service_account.Credentials.from_service_account_info(key) if key else None
        except Exception:  # whatever the parsers raise, and its text may quote the key
            raise StorageRefused("The service account's key is not valid JSON with a usable private_key.") from None
        options = {"api_endpoint": access.endpoint.rstrip("/")} if access.endpoint else None
        with self._errors("open"):
            client = storage.Client(project=None, credentials=credentials, client_options=options)
        client._http.mount(self._endpoint, requests.adapters.HTTPAdapter(pool_maxsize=_SESSIONS_AT_ONCE))
        self._bucket: Any = client.bucket(bucket)

    @contextmanager
    def _errors(self, action: str, key: str = "") -> Iterator[None]:
        failed = f"Could not {action} gs://{self._name}/{key}"
        try:
            yield
        except (GoogleAPICallError, InvalidResponse) as error:
            status = int((error.code if isinstance(error, GoogleAPICallError) else error.response.status_code) or 500)
            if status == 412:
                raise VersionChanged(f"Someone else has written gs://{self._name}/{key}.") from None
            retryable = is_retryable_status(status)
            refusal = NoSuchObject if status == 404 and action == "read" else StorageRefused
            raise (StorageUnavailable if retryable else refusal)(f"{failed}: the service answered {status}.") from None
        except auth_errors.DefaultCredentialsError:
            raise StorageRefused(f"{failed}: there is no key, and no Workload Identity.") from None
        except requests.ConnectionError:
            raise unreachable(self._endpoint, "no connection") from None
        except (auth_errors.TransportError, requests.RequestException, DataCorruption) as error:
            raise StorageUnavailable(f"{failed}: no usable answer ({type(error).__name__}).") from None
        except auth_errors.GoogleAuthError as error:
            kind = StorageUnavailable if error.retryable else StorageRefused
            raise kind(f"{failed}: Google gave no access token for these credentials.") from None

    def _blob(self, key: str) -> Any:
        return self._bucket.blob(key, kms_key_name=self._kms_key)

    def put(self, key: str, body: bytes, content_type: str) -> None:
        self._put(key, body, content_type)

    def _put(self, key: str, body: bytes, content_type: str, **condition: int) -> str | None:
        with self._errors("write", key):
            (blob := self._blob(key)).upload_from_string(body, content_type, **_ONCE, **condition)
        return str(blob.generation) if blob.generation else None

    def put_by_grant(self, key: str, body: bytes, content_type: str) -> None:
        """The service itself makes a grant, and has checked the right to write by then."""
        self.put(key, body, content_type)

    def put_over(self, version: str | None, key: str, body: bytes, content_type: str) -> str | None:
        return self._put(key, body, content_type, if_generation_match=int(version or 0))

    def version(self, key: str) -> str | None:
        with self._errors("read", key):
            blob = self._bucket.get_blob(key, **_ONCE)
        return str(blob.generation) if blob else None

    def get(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def stream(self, key: str) -> Iterator[bytes]:
        with self._errors("read", key), self._blob(key).open("rb", PART_BYTES, raw_download=True, **_ONCE) as file:
            while len(chunk := file.read(PART_BYTES)) == PART_BYTES:
                yield chunk
            yield chunk

    def sizes(self, prefix: str) -> dict[str, int]:
        with self._errors("list", prefix):
            blobs = self._bucket.list_blobs(prefix=prefix, fields="items(name,size),nextPageToken", **_ONCE)
            return {blob.name: blob.size for blob in blobs}

    def folders(self, prefix: str) -> list[str]:
        with self._errors("list", prefix):
            pages = self._bucket.list_blobs(prefix=prefix, delimiter="/", **_ONCE).pages
            return [folder[len(prefix) : -1] for page in pages for folder in page.prefixes]

    def grant(self, key: str) -> Grant:
        with self._errors("begin an upload to", key):
            session = self._blob(key).create_resumable_upload_session(
                "application/octet-stream", checksum=None, **_ONCE
            )
        return Grant(url=session, resumable=True)

    def grants(self, keys: Sequence[str]) -> list[Grant]:
        with ThreadPoolExecutor(_SESSIONS_AT_ONCE) as pool:
            return list(pool.map(self.grant, keys))

    def begin_parts(self, key: str) -> str:
        raise StorageRefused("GCS takes resumable uploads, not multipart ones.")

    def grant_part(self, key: str, upload_id: str, number: int) -> Grant:
        raise StorageRefused("GCS takes resumable uploads, not multipart ones.")

    def finish_parts(self, key: str, upload_id: str, etags: list[str]) -> None:
        raise StorageRefused("GCS takes resumable uploads, not multipart ones.")

    def abort_parts(self, prefix: str) -> None:
        """An unfinished session is no object, and Google drops it after a week."""
