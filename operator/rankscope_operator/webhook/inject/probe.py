"""Get the probe into a container's Python, and keep its image's PYTHONPATH.

A pod's PYTHONPATH hides the image's, and a webhook cannot read images. So one init container copies the probe into the
shared folder, and another, of the trainer's own image, notes the image's value there. The probe puts it back.
"""

import copy
from pathlib import PurePosixPath

from rankscope import names
from rankscope._payloads import IMAGE_PATH_PLACEHOLDER, IMAGE_VARIABLES, NOTE_ENV, PROBE
from rankscope.cluster import Json
from rankscope_operator.webhook.inject.editing import Sharing, mount


def prepare(container: Json, folder: str, sharing: Sharing) -> None:
    ours = f"{folder}/{PROBE}"
    theirs = [variable for variable in container["env"] if variable["name"] == "PYTHONPATH"]
    sharing.probed[folder] = None if theirs else container
    if theirs and "valueFrom" not in theirs[-1]:
        theirs[-1]["value"] = ":".join(filter(None, (ours, theirs[-1].get("value"))))
    else:
        only_the_kubelet_knows = theirs or container.get("envFrom")
        rest = "$(PYTHONPATH)" if only_the_kubelet_knows else f"{ours}/{IMAGE_PATH_PLACEHOLDER}"
        container["env"].append({"name": "PYTHONPATH", "value": f"{ours}:{rest}"})


def is_our_container(name: str) -> bool:
    return name == names.PROBE_INSTALLER or name.startswith(f"{names.PROBE_INSTALLER}-c")


def init_containers(spec: Json, sidecar: Json, sharing: Sharing) -> list[Json]:
    """They have the sidecar's resources and run just before it, so the pod's totals stay as they are with it alone."""
    if not sharing.probed:
        return []
    alike = {key: sidecar[key] for key in ("image", "imagePullPolicy", "resources", "securityContext")}
    installer = {
        "name": names.PROBE_INSTALLER,
        **copy.deepcopy(alike),
        "command": ["rankscope-sidecar", "--install-probe", *sharing.probed],
        "volumeMounts": [mount(PurePosixPath(folder).name) for folder in sharing.probed],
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
        "command": [f"{folder}/{PROBE}/{NOTE_ENV}", f"{folder}/{PROBE}/{IMAGE_VARIABLES}"],
        "workingDir": "/",  # the image's own may be closed to this user
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],  # CUDA images ask for all of the node's GPUs
        "volumeMounts": [mount(name)],
    }
