"""What the steps of a run share."""

from dataclasses import dataclass

from rankscope_operator.agents.server import AgentServer
from rankscope_operator.kube.client import Kube
from rankscope_operator.sessions.status_writer import Key, StatusWriter
from rankscope_operator.settings import Settings
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.tls.rotation import Tls


@dataclass(frozen=True)
class SessionContext:
    settings: Settings
    kube: Kube
    tls: Tls
    hub: AgentServer
    buckets: Buckets
    key: Key
    writer: StatusWriter
