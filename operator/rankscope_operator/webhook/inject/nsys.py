"""Wrap a container's command, since Nsight Systems cannot attach to a process that it did not launch."""

import re

from rankscope import names
from rankscope.cluster import Json
from rankscope.payloads import NSYS_DEFAULT_TRACE, NSYS_WRAPPER, under_nsys
from rankscope_operator.webhook.inject.editing import Sharing

_TRACE = re.compile(r"[a-z][-a-z0-9]{0,31}(,[a-z][-a-z0-9]{0,31}){0,15}")


def prepare(container: Json, sharing: Sharing) -> str | None:
    """Returns why the container was left as it is, if it was."""
    name, command = container["name"], container.get("command")
    trace = str(sharing.annotations.get(names.NSYS_TRACE_ANNOTATION, NSYS_DEFAULT_TRACE)).replace(" ", "")
    if not command:
        return (
            f"The command of container {name} is only in its image, where the webhook cannot see it to wrap it in "
            "nsys. Write it in the container's `command`."
        )
    if command[0].rpartition("/")[2] in ("nsys", "ncu"):
        return f"Container {name} runs under an Nsight tool already. Remove that, or collect its report with `files`."
    if not _TRACE.fullmatch(trace):
        return f"{names.NSYS_TRACE_ANNOTATION} is not a list of names. Write it like {NSYS_DEFAULT_TRACE}."
    memory = sharing.annotations.get(names.NSYS_MEMORY_ANNOTATION) == names.ENABLED
    folder = sharing.folder(container, names.NSYS_FOLDERS_VARIABLE)
    script = sharing.file(container, "nsys.sh", names.NSYS_SOURCE_ANNOTATION, NSYS_WRAPPER)
    container["command"] = under_nsys(command, script, folder, trace, memory)
    return None
