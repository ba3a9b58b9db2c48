"""The keys to a bucket that a Secret holds."""

from base64 import b64decode

from rankscope.cluster import Json
from rankscope.storage import S3Keys


def entries(secret: Json) -> dict[str, str]:
    return {
        key: b64decode(value).decode("utf-8-sig", errors="replace").strip()
        for key, value in (secret.get("data") or {}).items()
    }


def s3_keys(data: dict[str, str]) -> S3Keys | None:
    key_id, key = data.get("AWS_ACCESS_KEY_ID"), data.get("AWS_SECRET_ACCESS_KEY")
    return S3Keys(key_id, key, data.get("AWS_SESSION_TOKEN") or None) if key_id and key else None


def google_key(data: dict[str, str]) -> str | None:
    """credentials.json, or else the only JSON file."""
    files = [value for key, value in data.items() if key.endswith(".json")]
    return data.get("credentials.json") or (files[0] if len(files) == 1 else "") or None
