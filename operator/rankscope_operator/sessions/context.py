"""What the steps of a run share."""

from dataclasses import dataclass

from rankscope_operator.agents.server import Hub
from rankscope_operator.kube.client import Kube
from rankscope_operator.sessions.status_writer import Key, Reporter
from rankscope_operator.settings import Settings
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.tls.rotation import Tls


@dataclass(frozen=True)
class Context:
    settings: Settings
    kube: Kube
    tls: Tls
    hub: Hub
    buckets: Buckets
    key: Key
    reporter: Reporter
