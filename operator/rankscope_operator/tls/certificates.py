"""The operator's own CA, and the certificate that both roles serve with. No I/O."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# The keys of the Secret: ca.crt, ca.key, tls.crt and tls.key; and for a rotation, those that `rotated` names.
Bundle = dict[str, bytes]

# Each pod is given the CA when it is created, and may run for months. So only what it signs expires.
_CA_LIFETIME = timedelta(days=25 * 365)
_CLOCK_SKEW = timedelta(hours=1)
_CA_NAME = "rankscope-ca"


def token_secret(bundle: Bundle) -> bytes:
    """It signs the ephemeral agents' tokens. These cannot be renewed, so it outlasts a rotation."""
    return bundle.get("token.key") or hashlib.sha256(b"visitor passes\0" + bundle["ca.key"]).digest()


def trusted(bundle: Bundle) -> bytes:
    """Every CA that a replica may be serving under."""
    return b"".join(bundle.get(f"{name}.crt", b"") for name in ("ca", "next", "previous"))


def chain(bundle: Bundle) -> bytes:
    return bundle["tls.crt"] + bundle.get("links.crt", b"") + bundle["tls.key"]


def rotated(bundle: Bundle, request: str, settle: timedelta, now: datetime) -> Bundle:
    """The next step in replacing the CA, once `settle` has let every replica and the API server learn of the last.

    1. `next` is made and trusted. `rotating` keeps the request, since a new one may come before this one is done.
    2. It becomes the CA. The old one signs its key, in `links.crt`, and loses its own: so a pod that has only an
       earlier CA still verifies the chain. A link has its issuer's name, and so does not count against a path length.
    3. `previous` is no longer trusted, and `rotation` says which request that was.
    """
    if "previous.crt" in bundle:
        if now - _issued_at(bundle["links.crt"]) < settle:
            return bundle
        kept = {name: value for name, value in bundle.items() if name not in ("previous.crt", "rotating")}
        return kept | {"rotation": bundle.get("rotating", b"")}
    try:
        ca, (_, key) = _load(bundle, "ca"), _load(bundle, "next")
    except (KeyError, ValueError):
        if not request or request.encode() == bundle.get("rotation") or "ca.crt" not in bundle:
            return bundle
        return bundle | _dump("next", *_issue(_CA_NAME, None, _CA_LIFETIME, now, ())) | {"rotating": request.encode()}
    if now - _issued_at(bundle["next.crt"]) < settle:
        return bundle
    link = _dump("link", *_issue(_CA_NAME, ca, _CA_LIFETIME, now, (), key))["link.crt"]
    return {
        "ca.crt": bundle["next.crt"],
        "ca.key": bundle["next.key"],
        "previous.crt": bundle["ca.crt"],
        "links.crt": link + bundle.get("links.crt", b""),
        "token.key": token_secret(bundle),
        "rotating": bundle.get("rotating", b""),
    }


def _issued_at(pem: bytes) -> datetime:
    return x509.load_pem_x509_certificates(pem)[0].not_valid_before_utc + _CLOCK_SKEW


def renewed(bundle: Bundle, hosts: Sequence[str], lifetime: timedelta, now: datetime) -> Bundle:
    """The same bundle if it is fit to serve the hosts; else one with what is missing, broken or old made anew."""
    try:
        ca, ca_key = _load(bundle, "ca")
    except (KeyError, ValueError):
        ca, ca_key = _issue(_CA_NAME, None, _CA_LIFETIME, now, ())
        bundle = _dump("ca", ca, ca_key)
    try:
        leaf, _ = _load(bundle, "tls")
        leaf.verify_directly_issued_by(ca)
        named = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if set(named.get_values_for_type(x509.DNSName)) == set(hosts) and (
            lifetime / 3 < leaf.not_valid_after_utc - now <= lifetime + _CLOCK_SKEW
        ):
            return bundle
    except Exception:  # whatever is wrong with it, a new one replaces it
        pass
    return bundle | _dump("tls", *_issue("rankscope", (ca, ca_key), lifetime, now, hosts))


Pair = tuple[x509.Certificate, ec.EllipticCurvePrivateKey]


def _load(bundle: Bundle, name: str) -> Pair:
    certificate = x509.load_pem_x509_certificate(bundle[f"{name}.crt"])
    key = serialization.load_pem_private_key(bundle[f"{name}.key"], None)
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise ValueError(f"{name}.key does not belong to {name}.crt")
    return certificate, key


def _dump(name: str, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Bundle:
    pem = serialization.Encoding.PEM
    return {
        f"{name}.crt": certificate.public_bytes(pem),
        f"{name}.key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }


def _issue(
    common_name: str,
    issuer: Pair | None,
    lifetime: timedelta,
    now: datetime,
    hosts: Sequence[str],
    key: ec.EllipticCurvePrivateKey | None = None,
) -> Pair:
    """One with no hosts is a CA's."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
    is_ca, signer = not hosts, issuer[1] if issuer else key
    usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer[0].subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if not is_ca:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return builder.sign(signer, hashes.SHA256()), key
