"""What the adapters of one ProfileSession share."""

from dataclasses import dataclass

from rankscope.run.agents import AgentRegistry
from rankscope_operator.fairness import Slots
from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.keys import Key
from rankscope_operator.kube.namespaces import Namespaces
from rankscope_operator.settings import Settings
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.tls.rotation import Tls


@dataclass(frozen=True)
class SessionContext:
    settings: Settings
    kube: Kube
    tls: Tls
    agents: AgentRegistry
    buckets: Buckets
    namespaces: Namespaces
    analyses: Slots
    key: Key
