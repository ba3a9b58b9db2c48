"""The first process of `rankscope run`. Whatever fails on our side, the command runs and its exit code is ours."""

import os
import re
import secrets
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from rankscope import names
from rankscope.api.spec import Spec
from rankscope.cluster import Json
from rankscope.errors import UsageError, UserError
from rankscope.messages.extras import require
from rankscope.run.decisions.ids import kind_for
from rankscope.storage.mailbox import Mailbox
from rankscope_cli.capture.validation import validate
from rankscope_cli.standalone import environment, launcher
from rankscope_cli.standalone.agents import Site, start_agents
from rankscope_cli.standalone.command import PASSED_ON, Children, become, cannot_run
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.standalone.messages import cause_of, say

_FINISH_SECONDS = 180.0  # for the profiler, once the command has ended
_NO_PROFILERS = {"pyspy", "gpuMetrics"}  # users may take these for additions to torch
_SPREADS_THE_JOB = ("srun", "sbatch")


def launch(command: list[str], out: Path, fields: Json, nodes: int | None, watch: bool = False) -> int:
    """Raises UsageError, before anything has started, for flags that are wrong."""
    if not command[0]:
        say("Cannot run the command: its name is empty.")
        return 127
    if re.match(r"(s3|gs):/", str(out)):
        raise UsageError("--out is a folder on this machine, and cannot be a bucket.")
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # a standard stream is closed, and none of our pipes may get its number
    os.close(spare)
    try:
        site = _prepare(command, out, fields, nodes, watch)
    except UsageError:
        raise
    except Exception as error:
        say(f"{cause_of(error)} The command runs without being profiled.")
        become(command)

    ended, still_running = os.pipe()  # the profiler reads the command's PID from it, and later its end
    profiler = pid = 0
    try:
        if (profiler := os.fork()) == 0:
            _be_the_profiler(site, ended)
        site.wait_for_kineto_socket()
        children = Children()
    except OSError as error:
        say(f"{cause_of(error)} The command runs without being profiled.")
        become(command)
    try:
        pid = children.start(site.prepared.command, site.prepared.variables)
    except OSError as error:
        code = cannot_run(command[0], error)
    else:
        os.write(still_running, b"%d\n" % pid)
        code = children.wait_for_command(pid, site.folder.stopped(site.launcher.name).touch)
    with suppress(OSError):
        site.folder.exit_code(site.launcher.name).write_text(f"{code} {pid}")
    os.close(still_running)
    with suppress(OSError):
        _finish(children, profiler, site)
    return code


def _prepare(command: list[str], out: Path, fields: Json, nodes: int | None, watch: bool) -> Site:
    require("run", "aiohttp", "celpy")
    validate(asked := launcher.spec_for(command, fields))
    if sys.platform != "linux":
        raise UserError("Rankscope profiles only on Linux.")
    if (program := Path(command[0]).name) in _SPREADS_THE_JOB:
        raise UserError(
            f"Each node needs an agent of its own, so write it as: srun rankscope run ..., without {program} inside."
        )
    spec = Spec.model_validate(asked)
    if watch and not spec.collectors.torch:
        raise UsageError("--watch needs the probe, which comes with the torch collector. Add --torch.")
    if spec.collectors.gpu_metrics and spec.collectors.gpu_metrics.gpus:
        say("With no cluster there is no dcgm-exporter to read, so --gpu-metrics gives only the network's counters.")

    if "torch" not in (chosen := spec.collectors.chosen()) and chosen.keys() <= _NO_PROFILERS:
        say("Only the collectors that you named will run. Add --torch to have the ranks compared too.")

    folder = OutFolder(out.absolute())
    folder.root.mkdir(parents=True, exist_ok=True)
    folder.refuse_others_files(watch)
    me = launcher.describe(command, os.environ, socket.gethostname(), secrets.token_hex(2))
    scratch = environment.make_scratch()
    try:
        prepared = environment.prepare(command, chosen, scratch, me.name, folder.output(me.name), watch)
        if prepared.unwatched and "torch" in chosen:
            say(f"The probe cannot reach this job, because {prepared.unwatched}. It runs, but its steps are not seen.")
        has_probe = names.FOLDERS_VARIABLE in prepared.agent_variables
        kinds = sorted(set(map(kind_for, [*chosen, "torch"] if has_probe else chosen)))
        for kind in kinds:
            Mailbox.create(folder.mailbox(me.name, kind))
        folder.description(me.name).write_bytes(msgspec.json.encode(me))
        folder.log(me.name).parent.mkdir(exist_ok=True)
        folder.log(me.name).touch()
    except Exception:
        environment.remove_scratch(scratch)
        shutil.rmtree(folder.launchers / me.name, ignore_errors=True)
        raise
    expected = nodes or launcher.expected_launchers(command, os.environ)
    return Site(folder, scratch, me, spec, expected, kinds, prepared, watch)


def _be_the_profiler(site: Site, ended: int) -> NoReturn:
    """In a session of its own, and deaf to the job's signals: it has to outlast the command to finish the run."""
    code = 1
    try:
        os.setsid()
        for number in PASSED_ON:
            signal.signal(number, signal.SIG_IGN)
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)
        os.dup2(0, 1)
        os.closerange(3, ended)
        os.closerange(ended + 1, os.sysconf("SC_OPEN_MAX"))
        with site.folder.log(site.launcher.name).open("a") as log:
            agents = start_agents(site, log)  # before the slow imports, since the command waits for their socket
            from rankscope_cli.standalone.profiler import profile

            profile(site, agents, ended, log)
        code = 0
    except BaseException:
        with suppress(OSError), site.folder.log(site.launcher.name).open("a") as log:
            traceback.print_exc(file=log)
    finally:
        os._exit(code)


def _finish(children: Children, profiler: int, site: Site) -> None:
    status = children.wait_for(profiler, _FINISH_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(profiler, signal.SIGKILL)  # its agents too, and any that lost its supervisor
    if status != 0:
        log = site.folder.log(site.launcher.name)
        say("Stopped waiting for the capture." if status is None else f"The profiler failed; its log is {log}.")
        if site.folder.bucket.exists():
            say(f"What arrived can be read with: rankscope analyze {site.folder.root}")
        site.clean_up()
