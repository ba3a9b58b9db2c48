"""Prepare containers for torch_npu's dynamic profile, which watches a folder for its configuration."""

from rankscope import names
from rankscope.cluster import Json
from rankscope.payloads import ASCEND_VARIABLE
from rankscope_operator.webhook.inject.editing import Sharing, set_defaults, variables_of


def prepare(containers: list[Json], sharing: Sharing) -> str | None:
    """Returns why a container was left out, if one was."""
    refusal = None
    for container in containers:
        if ASCEND_VARIABLE in variables_of(container):
            refusal = f"Container {container['name']} sets {ASCEND_VARIABLE} itself. Remove it."
        else:
            set_defaults(container, {ASCEND_VARIABLE: sharing.folder(container, names.ASCEND_FOLDERS_VARIABLE)})
    return refusal
