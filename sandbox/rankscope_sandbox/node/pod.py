"""The life of one pod: volumes, the order of its containers, its status and its deletion."""

import asyncio
import contextlib
import logging
import os
import shutil

from rankscope.cluster import Json
from rankscope_sandbox.directory import remove_tree
from rankscope_sandbox.node import environment, launch, services, status
from rankscope_sandbox.node.api import Refused
from rankscope_sandbox.node.container import Container
from rankscope_sandbox.node.machine import Machine
from rankscope_sandbox.node.objects import CannotStart, hostname, is_sidecar, key, now
from rankscope_sandbox.node.volumes import Volumes, make_sub_path

log = logging.getLogger(__name__)
_VOLUME_SYNC_SECONDS = 0.5


class Pod:
    def __init__(self, pod: Json, ip: str, machine: Machine) -> None:
        self._pod = pod
        self._ip = ip
        self._machine = machine
        self._namespace, self._name = key(pod)
        self._path = f"namespaces/{self._namespace}/pods/{self._name}"
        self._folder = machine.layout.pod_by_uid(pod["metadata"]["uid"])
        self._link = machine.layout.pod(self._namespace, self._name).root
        self._volumes = Volumes(machine.api, self._folder)
        self._group = asyncio.TaskGroup()
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._changed, self._deleted, self._has_volumes = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._grace = float("inf")
        self._stopping = self._ended = False
        self._hosts = ""
        policy = pod["spec"]["restartPolicy"]
        init_policy = "Never" if policy == "Never" else "OnFailure"
        self._init = [
            self._container(spec, "Always" if is_sidecar(spec) else init_policy)
            for spec in pod["spec"].get("initContainers", [])
        ]
        self._main = [self._container(spec, policy) for spec in pod["spec"]["containers"]]
        self._containers = {container.spec["name"]: container for container in self._init + self._main}
        self._folder.root.mkdir(exist_ok=True)
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(self._folder.root.name)

    @property
    def endpoint(self) -> services.Endpoint | None:
        ready = status.is_ready(self._pod, self._states()) and not self._deleted.is_set()
        return None if self._ended else services.Endpoint(self._pod, self._ip, ready)

    def observe(self, pod: Json | None) -> None:
        """Takes the newest version of the pod, or None once it is gone from the API."""
        if pod is not None and pod is not self._pod:
            self._pod = pod
            self._changed.set()
        grace = 0 if pod is None else pod["metadata"].get("deletionGracePeriodSeconds")
        if grace is not None:
            self._deleted.set()
            self._limit_grace(grace)
        elif self._has_volumes.is_set() and not self._stopping:
            for spec in self._pod["spec"].get("ephemeralContainers", []):
                if spec["name"] not in self._containers:
                    self._containers[spec["name"]] = container = self._container(spec, "Never")
                    container.target = self._containers.get(spec.get("targetContainerName"))
                    self._start(container)

    def write_hosts(self) -> None:
        """In place, because containers have the file itself mounted; never shorter, so no reader sees it cut."""
        content = services.hosts_file(self._pod, self._ip, self._machine.records).ljust(len(self._hosts), "\n")
        if content != self._hosts and not self._ended:
            with open(os.open(self._folder.hosts, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
                file.write(content)
            self._hosts = content

    async def run(self) -> None:
        """Returns when the pod has been deleted and nothing of it is left but its logs."""
        async with self._group as group:
            group.create_task(self._report())
            volumes = group.create_task(self._keep_volumes())
            life, deletion = group.create_task(self._live()), group.create_task(self._deleted.wait())
            await asyncio.wait([life, deletion], return_when=asyncio.FIRST_COMPLETED)
            life.cancel()
            await self._stop()
            volumes.cancel()
            self._ended = True
            self._machine.addresses.give_back(self._ip)
            self._on_change()
        if self._link.resolve() == self._folder.root:
            self._link.unlink()
        await asyncio.to_thread(remove_tree, self._folder.root)
        await confirm_deletion(self._machine, self._pod)

    async def _live(self) -> None:
        await self._has_volumes.wait()
        self._machine.on_change()  # ephemeral containers may be waiting
        for container in self._init:
            run = self._start(container)
            if is_sidecar(container.spec):
                await container.has_started.wait()
            else:
                await asyncio.wait([run])
                if not container.state.succeeded:
                    return
        await asyncio.wait([self._start(container) for container in self._main])

    async def _stop(self) -> None:
        """Everything else first, then the sidecars, last to first, all within one grace period."""
        self._stopping = True
        if not self._deleted.is_set():
            self._limit_grace(self._pod["spec"]["terminationGracePeriodSeconds"])
        sidecars = [container.spec["name"] for container in self._init if is_sidecar(container.spec)]
        others = [name for name in self._containers if name not in sidecars]
        for names in [others, *([name] for name in reversed(sidecars))]:
            for name in names:
                self._containers[name].stop()
            await asyncio.gather(*(self._runs[name] for name in names if name in self._runs))

    def _limit_grace(self, seconds: float) -> None:
        if seconds < self._grace:
            self._grace = seconds
            for container in self._containers.values():
                container.kill_after(seconds)

    async def _keep_volumes(self) -> None:
        while True:
            try:
                await self._volumes.sync(self._sources())
                self._has_volumes.set()
            except (CannotStart, Refused, OSError) as error:
                if not self._has_volumes.is_set():
                    for container in self._containers.values():
                        container.wait_because("ContainerCreating", str(error))
            await asyncio.sleep(_VOLUME_SYNC_SECONDS)

    async def _report(self) -> None:
        written: Json = {}
        ended = False
        while not ended:
            await self._changed.wait()
            self._changed.clear()
            ended = self._ended
            new = status.pod_status(self._pod, self._states(), ip=self._ip, ended=ended, previous=written, now=now())
            if new != written:
                patch = {"metadata": {"uid": self._pod["metadata"]["uid"]}, "status": new}
                try:
                    await self._machine.api.call("PATCH", f"{self._path}/status", patch)
                except Refused as error:
                    log.info("%s", error)
                written = new

    def _start(self, container: Container) -> asyncio.Task[None]:
        run = self._runs[container.spec["name"]] = self._group.create_task(container.run())
        return run

    def _container(self, spec: Json, policy: str) -> Container:
        output = self._machine.layout.container_log(self._namespace, self._name, spec["name"])
        output.parent.mkdir(parents=True, exist_ok=True)
        return Container(
            spec,
            policy,
            ip=self._ip,
            grace=self._pod["spec"]["terminationGracePeriodSeconds"],
            log=output,
            pid_file=self._folder.pid(spec["name"]),
            bubblewrap=self._machine.bubblewrap,
            prepare=self._prepare,
            on_change=self._on_change,
        )

    def _prepare(self, spec: Json) -> launch.Launch:
        env = environment.variables(spec, self._sources(), self._machine.service_variables)
        termination_log = self._folder.termination_log(spec["name"])
        termination_log.write_bytes(b"")
        termination_log.chmod(0o666)
        plan = launch.Launch(
            argv=environment.command_line(spec, env),
            env={**self._machine.variables_of_image(spec["image"]), "HOSTNAME": hostname(self._pod), **env},
            working_dir=spec.get("workingDir"),
            hostname=hostname(self._pod),
            identity=launch.identity(self._pod, spec),
            mounts=launch.mounts(self._pod, spec, self._volumes.folders, env),
            read_only_root=spec.get("securityContext", {}).get("readOnlyRootFilesystem", False),
            hosts=self._folder.hosts,
            tmp=self._folder.tmp(spec["name"]),
            termination_log=launch.Mount(spec.get("terminationMessagePath", "/dev/termination-log"), termination_log),
        )
        for mount in plan.mounts:
            make_sub_path(mount.volume, mount.sub_path)
        shutil.rmtree(plan.tmp, ignore_errors=True)
        plan.tmp.mkdir(parents=True, exist_ok=True)
        plan.tmp.chmod(0o1777)
        self.write_hosts()
        return self._machine.adapt(plan, self._namespace)

    def _sources(self) -> environment.Sources:
        return environment.Sources(self._pod, self._ip, self._machine.config_maps.items, self._machine.secrets.items)

    def _states(self) -> dict[str, status.ContainerState]:
        return {name: container.state for name, container in self._containers.items()}

    def _on_change(self) -> None:
        self._machine.on_change()
        self._changed.set()


async def confirm_deletion(machine: Machine, pod: Json) -> None:
    namespace, name = key(pod)
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
    with contextlib.suppress(Refused):  # it is gone already
        await machine.api.call("DELETE", f"namespaces/{namespace}/pods/{name}", options)
