"""How a ProfileSession is named to the API server."""

from dataclasses import dataclass

from rankscope import names


@dataclass(frozen=True)
class Key:
    namespace: str
    name: str
    uid: str

    @property
    def path(self) -> str:
        return names.api_path(self.namespace, names.SESSIONS, self.name)
