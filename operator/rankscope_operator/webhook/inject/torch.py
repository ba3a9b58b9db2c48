"""Prepare containers for torch: Kineto's variables, and the probe."""

from rankscope import names
from rankscope._payloads import KINETO_CONFIG, OUR_VARIABLES, OWN_DAEMON_VARIABLES, kineto_variables
from rankscope.cluster import Json
from rankscope_operator.settings import InjectionSettings
from rankscope_operator.webhook.inject import probe
from rankscope_operator.webhook.inject.editing import Sharing, set_defaults, variables_of


def prepare(
    containers: list[Json], labels: Json, sharing: Sharing, options: InjectionSettings, has_probe: bool
) -> None:
    annotations = sharing.annotations
    if annotations.get(names.KINETO_ANNOTATION) == names.DISABLED:
        return
    for container in containers:
        if variables_of(container) & set(OWN_DAEMON_VARIABLES):
            annotations[names.SKIPPED_ANNOTATION] = (
                f"Container {container['name']} sets {' or '.join(OWN_DAEMON_VARIABLES)} itself."
            )
            continue
        folder = sharing.folder(container, names.FOLDERS_VARIABLE)
        ours = _point_at_sidecar(container, folder, labels, sharing, options)
        if has_probe and _wants_probe(annotations, options):
            probe.prepare(container, folder, sharing)
            held = [name for name in ours if name != "KINETO_USE_DAEMON" or not _starts_early(annotations, options)]
            set_defaults(container, {OUR_VARIABLES: " ".join(held)})


def _point_at_sidecar(
    container: Json, folder: str, labels: Json, sharing: Sharing, options: InjectionSettings
) -> list[str]:
    """Returns the names of the variables that it set."""
    annotations = sharing.annotations
    config = sharing.file(container, "kineto.conf", names.KINETO_CONFIG_ANNOTATION, KINETO_CONFIG)
    wanted = kineto_variables(folder, config)
    if "ray.io/cluster" in labels:
        wanted["KINETO_ONDEMAND_TRACE_DIR"] = "/"  # Ray's own GPU profiling writes into Ray's log folder
    delay = str(annotations.get(names.INIT_DELAY_ANNOTATION, options.kineto_init_delay_seconds))
    if delay.isascii() and delay.isdigit() and len(delay) < 6:
        wanted["KINETO_DAEMON_INIT_DELAY_S"] = delay
    teardown = annotations.get(names.TEARDOWN_CUPTI_ANNOTATION)
    if teardown == names.ENABLED or (options.teardown_cupti and teardown != names.DISABLED):
        wanted["TEARDOWN_CUPTI"] = "1"
    return set_defaults(container, wanted)


def _wants_probe(annotations: Json, options: InjectionSettings) -> bool:
    if (requested := annotations.get(names.GUARD_ANNOTATION)) in (names.ENABLED, names.DISABLED):
        return bool(requested == names.ENABLED)
    return options.guard != "annotation"


def _starts_early(annotations: Json, options: InjectionSettings) -> bool:
    requested = annotations.get(names.KINETO_START_ANNOTATION)
    return bool((requested if requested in ("early", "late") else options.kineto_start) == "early")
