"""Kubernetes objects as the operator and the command line both read them. No I/O."""

from typing import Any

Json = dict[str, Any]
