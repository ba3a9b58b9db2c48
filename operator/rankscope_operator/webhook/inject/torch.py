"""Prepare containers for torch: Kineto's variables, and the probe."""

from rankscope import names
from rankscope.api.target import WorkloadKind
from rankscope.cluster import Json
from rankscope.cluster.workloads import name_label
from rankscope.payloads import (
    DAEMON_FOR_THE_PROBE,
    DAEMON_VARIABLE,
    KINETO_CONFIG,
    OUR_VARIABLES,
    OWN_DAEMON_VARIABLES,
    kineto_variables,
)
from rankscope_operator.settings import InjectionSettings
from rankscope_operator.webhook.inject import probe
from rankscope_operator.webhook.inject.editing import Sharing, main_container, set_defaults, variables_of

_TEARDOWN_VALUES = {names.ENABLED: "1", names.DISABLED: "0"}


def prepare(
    containers: list[Json], labels: Json, sharing: Sharing, options: InjectionSettings, is_targeted: bool
) -> None:
    """`is_targeted` says that somebody's ProfileSession waits for this pod."""
    annotations = sharing.annotations
    if annotations.get(names.KINETO_ANNOTATION) == names.DISABLED:
        return
    starts_early = _starts_early(annotations, options)
    asks_for_kineto = is_targeted or starts_early or annotations.get(names.KINETO_ANNOTATION) == names.ENABLED
    for container in containers:
        if variables_of(container) & set(OWN_DAEMON_VARIABLES):
            annotations[names.SKIPPED_ANNOTATION] = (
                f"Container {container['name']} sets {' or '.join(OWN_DAEMON_VARIABLES)} itself."
            )
            continue
        folder = sharing.folder(container, names.FOLDERS_VARIABLE)
        if not _wants_probe(annotations, options):
            set_defaults(container, _variables(container, folder, labels, sharing, options, for_any_python=True))
            continue
        reach = probe.reach_in(container)
        # SkyPilot's command starts its own runtime without PYTHONPATH. The job comes later, from a login shell.
        is_the_job = name_label(WorkloadKind.SKY_CLUSTER) not in labels or reach.needs_its_own_path
        if reach.cause and is_the_job and container is main_container(containers, annotations):
            annotations[names.UNWATCHED_ANNOTATION] = reach.cause
        wanted = _variables(container, folder, labels, sharing, options, asks_for_kineto and not reach.misses_a_python)
        probe.note_what_env_from_gives(container, [name for name in wanted if name != DAEMON_FOR_THE_PROBE])
        not_held = (DAEMON_FOR_THE_PROBE, DAEMON_VARIABLE if starts_early else None)
        held = [name for name in set_defaults(container, wanted) if name not in not_held]
        set_defaults(container, {OUR_VARIABLES: " ".join(held)})
        probe.prepare(container, folder, sharing, reach)


def _variables(
    container: Json, folder: str, labels: Json, sharing: Sharing, options: InjectionSettings, for_any_python: bool
) -> dict[str, str]:
    annotations = sharing.annotations
    config = sharing.file(container, "kineto.conf", names.KINETO_CONFIG_ANNOTATION, KINETO_CONFIG)
    wanted = kineto_variables(folder, config, for_any_python)
    if "ray.io/cluster" in labels:
        wanted["KINETO_ONDEMAND_TRACE_DIR"] = "/"  # Ray's own GPU profiling writes into Ray's log folder
    delay = str(annotations.get(names.INIT_DELAY_ANNOTATION, options.kineto_init_delay_seconds))
    if delay.isascii() and delay.isdigit() and len(delay) < 6:
        wanted["KINETO_DAEMON_INIT_DELAY_S"] = delay
    by_the_chart = "1" if options.teardown_cupti else None  # without the variable, the probe decides
    if teardown := _TEARDOWN_VALUES.get(annotations.get(names.TEARDOWN_CUPTI_ANNOTATION, ""), by_the_chart):
        wanted["TEARDOWN_CUPTI"] = teardown
    return wanted


def _wants_probe(annotations: Json, options: InjectionSettings) -> bool:
    if (requested := annotations.get(names.GUARD_ANNOTATION)) in (names.ENABLED, names.DISABLED):
        return bool(requested == names.ENABLED)
    return options.guard != "annotation"


def _starts_early(annotations: Json, options: InjectionSettings) -> bool:
    requested = annotations.get(names.KINETO_START_ANNOTATION)
    return bool((requested if requested in ("early", "late") else options.kineto_start) == "early")
