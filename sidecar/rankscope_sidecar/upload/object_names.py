"""A name in the bucket for a path that a job chose."""

import hashlib
import os
import re

from rankscope.storage.location import is_safe_name

_LONGEST = 300


def safe_name(path: str) -> str:
    """The path itself where it is allowed. Otherwise a checksum keeps it apart from others that look the same."""
    if len(path) <= _LONGEST and is_safe_name(path):
        return path
    parts = [re.sub(r"[^\w+=@,.-]|^\.+$", "_", part, flags=re.ASCII) for part in path.split("/")]
    mark = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
    name = "/".join([*parts[:-1], f"{mark}-{parts[-1]}"])
    return name if len(name) <= _LONGEST else f"{mark}-{parts[-1][-200:]}"
