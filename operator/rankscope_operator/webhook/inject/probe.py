"""Get the probe into a container's Python, and keep its image's PYTHONPATH.

A pod's PYTHONPATH hides the image's, and a webhook cannot read images. So one init container copies the probe into the
shared folder, and another, of the trainer's own image, notes the image's value there. The probe puts it back.
"""

import copy
import re
from pathlib import PurePosixPath

from rankscope import names
from rankscope.cluster import Json
from rankscope.cluster.trainers import words_of
from rankscope.payloads import COMMAND_VARIABLE, GIVEN_PREFIX, IMAGE_PATH_PLACEHOLDER, IMAGE_VARIABLES, NOTE_ENV, PROBE
from rankscope.payloads.reach import Files, Reach, reach_of, told_to_the_probe
from rankscope_operator.webhook.inject.editing import ROOT, Sharing, extend, mount, set_defaults, variables_of

# A volume in memory, for the program that runs in the trainer's image. A node may mount those on its disk noexec.
PROGRAM_VOLUME = "program"


def reach_in(container: Json) -> Reach:
    """As far as the container's spec shows. Without a `command`, the image's entrypoint is taken to run the `args`."""
    variables = {variable["name"]: variable.get("value", "") for variable in container.get("env") or ()}
    variables |= {variable["name"]: "/unread" for variable in container.get("env") or () if "valueFrom" in variable}
    references = variables | {"PYTHONPATH": "${PYTHONPATH}"}

    def as_the_kubelet_expands(word: str) -> str:
        return re.sub(r"\$\$|\$\((\w+)\)", lambda found: references.get(found[1], found[0]) if found[1] else "$", word)

    words = words_of(container)
    return reach_of(list(map(as_the_kubelet_expands, words)), variables, container.get("workingDir") or "/", Files())


def note_what_env_from_gives(container: Json, variables: list[str]) -> None:
    """Before they are set. Only the kubelet can read those values, and the probe puts them back."""
    if container.get("envFrom"):
        hidden = [name for name in variables if name not in variables_of(container)]
        set_defaults(container, {GIVEN_PREFIX + name: f"$({name})" for name in hidden})


def prepare(container: Json, folder: str, sharing: Sharing, reach: Reach) -> None:
    ours = f"{folder}/{PROBE}"
    theirs = [variable for variable in container["env"] if variable["name"] == "PYTHONPATH"]
    sharing.probed[folder] = None if theirs or reach.needs_its_own_path else container
    if reach.needs_its_own_path:
        return
    if theirs and "valueFrom" not in theirs[-1]:
        may_be_empty = not theirs[-1].get("value")
        theirs[-1]["value"] = ":".join(filter(None, (ours, theirs[-1].get("value"))))
    else:
        may_be_empty, rest = True, f"{ours}/{IMAGE_PATH_PLACEHOLDER}"
        if theirs or container.get("envFrom"):  # only the kubelet knows
            rest = "$(PYTHONPATH)"
            set_defaults(container, {f"{GIVEN_PREFIX}PYTHONPATH": rest})
        extend(container, "env", [{"name": "PYTHONPATH", "value": f"{ours}:{rest}"}])
    command = [*(container.get("command") or [""]), *(container.get("args") or ())]
    if may_be_empty and (told := told_to_the_probe(command, container.get("workingDir") or "")):
        set_defaults(container, {COMMAND_VARIABLE: told})  # last, so that each $(NAME) in it is expanded


def is_our_container(name: str) -> bool:
    return name == names.PROBE_INSTALLER or name.startswith(f"{names.PROBE_INSTALLER}-c")


def init_containers(spec: Json, sidecar: Json, sharing: Sharing) -> list[Json]:
    """They have the sidecar's resources and run just before it, so the pod's totals stay as they are with it alone."""
    if not sharing.probed:
        return []
    alike = {key: sidecar[key] for key in ("image", "imagePullPolicy", "resources", "securityContext")}
    folders = [*sharing.probed, *([f"{ROOT}/{PROGRAM_VOLUME}"] if any(sharing.probed.values()) else [])]
    installer = {
        "name": names.PROBE_INSTALLER,
        **copy.deepcopy(alike),
        "command": ["rankscope-sidecar", "--install-probe", *folders],
        "volumeMounts": [mount(PurePosixPath(folder).name) for folder in folders],
    }
    notes = [
        _note_env(spec, trainer, folder, copy.deepcopy(alike)) for folder, trainer in sharing.probed.items() if trainer
    ]
    return [installer, *notes]


def _note_env(spec: Json, trainer: Json, folder: str, container: Json) -> Json:
    security, name = container["securityContext"], PurePosixPath(folder).name
    if "runAsUser" not in security:  # then it is the image's user, or the platform's, which may be root
        theirs = (spec.get("securityContext") or {}) | (trainer.get("securityContext") or {})
        security |= {"runAsNonRoot": bool(theirs.get("runAsNonRoot"))}
    del container["imagePullPolicy"]
    return {
        "name": f"{names.PROBE_INSTALLER}-{name}",
        **container,
        **{key: trainer[key] for key in ("image", "imagePullPolicy") if key in trainer},
        "command": [f"{ROOT}/{PROGRAM_VOLUME}/{PROBE}/{NOTE_ENV}", f"{folder}/{PROBE}/{IMAGE_VARIABLES}"],
        "workingDir": "/",  # the image's own may be closed to this user
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],  # CUDA images ask for all of the node's GPUs
        "volumeMounts": [mount(name), mount(PROGRAM_VOLUME, read_only=True)],
    }
