"""Sign many keys after the pattern of one URL that boto3 has signed.

boto3 takes a good part of a millisecond for a URL, and a large run needs ten thousand before it can start.
"""

import hashlib
import hmac
import re
from collections.abc import Callable, Mapping
from urllib.parse import parse_qs, quote, urlsplit

_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_.~/-]*")


def resigner(url: str, key: str, headers: Mapping[str, str], secret: str) -> Callable[[str], str] | None:
    """A function from a key to its URL, by Signature Version 4. None unless it reproduces the pattern exactly."""
    parts = urlsplit(url)
    query, _, _ = parts.query.rpartition("&X-Amz-Signature=")
    fields = {name: values[0] for name, values in parse_qs(query).items()}
    if not {"X-Amz-Credential", "X-Amz-Date", "X-Amz-SignedHeaders"} <= fields.keys():
        return None
    scope = fields["X-Amz-Credential"].split("/")[-4:]
    signing_key = f"AWS4{secret}".encode()
    for part in scope:
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    signed_headers = "".join(f"{name}:{value}\n" for name, value in sorted({"host": parts.netloc, **headers}.items()))
    canonical_query = "&".join(sorted(query.split("&"), key=lambda pair: pair.partition("=")[0]))
    after_path = f"\n{canonical_query}\n{signed_headers}\n{fields['X-Amz-SignedHeaders']}\nUNSIGNED-PAYLOAD"
    before_hash = f"AWS4-HMAC-SHA256\n{fields['X-Amz-Date']}\n{'/'.join(scope)}\n"
    bucket_path = parts.path.removesuffix(quote(key, safe="/~"))

    origin, begun = f"{parts.scheme}://{parts.netloc}", hmac.new(signing_key, before_hash.encode(), "sha256")

    def sign(other: str) -> str:
        path = bucket_path + (other if _NEEDS_NO_QUOTING.fullmatch(other) else quote(other, safe="/~"))
        request = hashlib.sha256(f"PUT\n{path}{after_path}".encode()).hexdigest()
        signature = begun.copy()
        signature.update(request.encode())
        return f"{origin}{path}?{query}&X-Amz-Signature={signature.hexdigest()}"

    return sign if sign(key) == url else None
