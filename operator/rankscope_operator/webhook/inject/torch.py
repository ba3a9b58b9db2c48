"""Prepare containers for torch: Kineto's variables, and the exit guard."""

from rankscope import names
from rankscope._payloads import EXIT_GUARD, KINETO_CONFIG, OWN_DAEMON_VARIABLES, kineto_variables
from rankscope.cluster import Json
from rankscope_operator.settings import InjectionSettings
from rankscope_operator.webhook.inject.editing import CONFIG, Sharing, set_defaults, variables_of


def prepare(containers: list[Json], labels: Json, sharing: Sharing, options: InjectionSettings) -> None:
    annotations = sharing.annotations
    if annotations.get(names.KINETO_ANNOTATION) == names.DISABLED:
        return
    for container in containers:
        if variables_of(container) & set(OWN_DAEMON_VARIABLES):
            annotations[names.SKIPPED_ANNOTATION] = (
                f"Container {container['name']} sets {' or '.join(OWN_DAEMON_VARIABLES)} itself."
            )
            continue
        _point_at_sidecar(container, labels, sharing, options)
        if _wants_guard(container, annotations, options):
            _guard(container)
            sharing.file(container, "sitecustomize.py", names.GUARD_SOURCE_ANNOTATION, EXIT_GUARD)


def _point_at_sidecar(container: Json, labels: Json, sharing: Sharing, options: InjectionSettings) -> None:
    annotations = sharing.annotations
    folder = sharing.folder(container, names.FOLDERS_VARIABLE)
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
    set_defaults(container, wanted)


def _wants_guard(container: Json, annotations: Json, options: InjectionSettings) -> bool:
    if (requested := annotations.get(names.GUARD_ANNOTATION)) in (names.ENABLED, names.DISABLED):
        return bool(requested == names.ENABLED)
    # Setting PYTHONPATH hides the image's. Where the pod does that already, adding to it can hide nothing.
    return options.guard == "always" or (options.guard == "auto" and "PYTHONPATH" in variables_of(container))


def _guard(container: Json) -> None:
    theirs = [variable for variable in container["env"] if variable["name"] == "PYTHONPATH"]
    if theirs and "valueFrom" not in theirs[-1]:
        theirs[-1]["value"] = ":".join(filter(None, (CONFIG, theirs[-1].get("value"))))
    else:
        unseen = theirs or container.get("envFrom")  # a value that only the kubelet will know
        container["env"].append({"name": "PYTHONPATH", "value": f"{CONFIG}:$(PYTHONPATH)" if unseen else CONFIG})
