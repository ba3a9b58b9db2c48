"""What a page is about: one namespace of a cluster, or the folder of `rankscope run`. Every call blocks."""

from dataclasses import dataclass
from typing import Protocol

from rankscope.client.fetch.places import Archive
from rankscope.client.kube.connection import Connection
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.ui.folder_archive import FOLDER_NAMESPACE, FolderArchive
from rankscope_cli.ui.namespaces import Namespaces
from rankscope_cli.ui.records import Listed, Records, in_the_cluster, in_the_folder


class Scope(Protocol):
    @property
    def namespace(self) -> str: ...

    @property
    def cluster(self) -> Connection | None: ...

    @property
    def urls(self) -> tuple[str, ...]:
        """Where its files are, as far as is known yet. It does not block."""

    def records(self, everywhere: bool = False) -> Records: ...

    def archive(self) -> Archive | FolderArchive: ...

    def why_silent(self) -> str:
        """The likely reason why a watch's status is no longer written."""


@dataclass(frozen=True)
class NamespaceScope:
    cluster: Connection
    namespaces: Namespaces
    endpoint: str | None

    @property
    def namespace(self) -> str:
        return self.cluster.namespace

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place.location.url for place in self.namespaces.places(self.namespace)))

    def records(self, everywhere: bool = False) -> Records:
        found = in_the_cluster(self.cluster, everywhere)
        for namespace, (sessions, watches) in found.by_namespace.items():
            self.namespaces.learn_places(namespace, sessions, watches)
        return found

    def archive(self) -> Archive:
        if not self.urls:
            self.records()
        return Archive(self.cluster, self.namespaces.places(self.namespace), self.endpoint)

    def why_silent(self) -> str:
        return self.namespaces.operator(self.cluster).why_silent()


@dataclass(frozen=True)
class FolderScope:
    folder: OutFolder
    namespace: str = FOLDER_NAMESPACE
    cluster: None = None

    @property
    def urls(self) -> tuple[str, ...]:
        return (str(self.folder.root),)

    def records(self, everywhere: bool = False) -> Records:
        return Records(Listed([]), in_the_folder(self.folder))

    def archive(self) -> FolderArchive:
        return FolderArchive(self.folder)

    def why_silent(self) -> str:
        return "The command that wrote it has been killed, or can no longer reach this folder."
