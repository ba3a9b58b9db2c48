"""Places in a bucket, and the layout of a run."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

_SEGMENT = r"\.*[^\s/.?#\\][^\s/?#\\]*"
URL_PATTERN = rf"^(s3|gs)://[a-z0-9][-a-z0-9._]*[a-z0-9](/{_SEGMENT})*/?$"

_SAFE_PART = r"\.*[\w+=@,-][\w+=@,.-]*"
_SAFE_NAME = re.compile(rf"{_SAFE_PART}(/{_SAFE_PART})*", re.ASCII)

PLAN = "plan.json"
MANIFEST = "manifest.json"
ANALYSIS = "analysis.json"
EVIDENCE = "evidence.json"
REPORT = "report.html"
FLAME_GRAPH = "flamegraph.svg"
POD_REPORT = "report.json"
POD_SUMMARIES = "summaries.json"
POD_PROBE = "probe.json"


@dataclass(frozen=True)
class Location:
    scheme: str
    bucket: str
    prefix: str = ""  # with no slash at either end

    @classmethod
    def parse(cls, url: str) -> Self:
        if not re.fullmatch(URL_PATTERN, url):
            raise ValueError(f"{url!r} is not a bucket's URL; write s3://bucket/prefix or gs://bucket/prefix")
        scheme, _, rest = url.partition("://")
        bucket, _, prefix = rest.partition("/")
        return cls(scheme, bucket, prefix.strip("/"))

    def key(self, *parts: str) -> str:
        return "/".join(part for part in (self.prefix, *parts) if part)

    def join(self, *parts: str) -> "Location":
        return Location(self.scheme, self.bucket, self.key(*parts))

    def contains(self, other: "Location") -> bool:
        return other.url.startswith(self.url)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/") + "/"


def pod_path(pod: str, name: str = "") -> str:
    """The path of a pod's file, relative to the run."""
    return f"pods/{pod}/{name}"


def artifact_path(pod: str, run: str, name: str) -> str:
    """Some readers want all pods' files in one folder. A name such as @xla/9012.xplane.pb goes there.

    It is then led by the pod's name and an underscore, which no pod's name holds, so pods still cannot collide.
    """
    shared, _, rest = name.partition("/")
    folder = {"@xla": f"plugins/profile/{run}", "@ascend": "ascend"}.get(shared)
    return f"{folder}/{pod}_{rest}" if folder and rest else pod_path(pod, name)


@lru_cache(1024)  # the pods of a job choose the same few
def is_safe_name(name: str) -> bool:
    """Whether a name that a pod chose stays below the folder it is joined to, in a bucket and on a disk."""
    return len(name) <= 400 and _SAFE_NAME.fullmatch(name) is not None
