"""Which role each file of a run is of. No I/O."""

from typing import NamedTuple

from rankscope.diagnosis.role_names import RoleNames, Trainers, main_name
from rankscope.records.roles import TRAINER, WORKER, Role
from rankscope.storage.manifest import Artifact, Manifest

Process = tuple[str | None, str | None, int | None]  # pod, container and PID


class Casting(NamedTuple):
    roles: list[Role]  # the trainers first; empty unless the job has several
    by_process: dict[Process, Role]

    def role_of(self, artifact: Artifact) -> Role | None:
        return self.by_process.get((artifact.pod, artifact.container, artifact.pid))


def casting_of(manifest: Manifest) -> Casting:
    """Ranks that only run a model have a role only beside trainers. One with no known role counts as a trainer."""
    pods = {entry.pod: entry for entry in manifest.pods}
    files = [artifact for artifact in manifest.artifacts if artifact.rank is not None and artifact.pod in pods]
    trainers = [file for file in files if file.role_kind == TRAINER]
    main = main_name(file.role or TRAINER for file in trainers)
    claims = [Trainers(pods[file.pod or ""].part, [file.rank or 0]) for file in trainers]
    of_the_main = (claim for claim, file in zip(claims, trainers, strict=True) if (file.role or TRAINER) == main)
    names = RoleNames(claims, min(of_the_main, default=Trainers("", ())))

    def role_of(file: Artifact) -> Role:
        entry = pods[file.pod or ""]
        if entry.role or not trainers or not (file.role and file.role_kind):
            return Role(file.role_kind or WORKER if entry.role and trainers else TRAINER, entry.role or main)
        return Role(file.role_kind, names.of(Role(file.role_kind, file.role), entry.part))

    found = {(file.pod, file.container, file.pid): role_of(file) for file in files}
    by_name = {role.name: role for role in sorted(found.values(), key=lambda role: (role.trains, role.kind != WORKER))}
    roles = sorted(by_name.values(), key=lambda role: (role.name != main, not role.trains, role.name))
    if len(roles) < 2:
        return Casting([], {})
    return Casting(roles, {process: by_name[role.name] for process, role in found.items()})
