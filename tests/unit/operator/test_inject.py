import copy

import pytest

from rankscope.cluster.quantities import quantity
from rankscope_operator.settings import InjectionSettings, SidecarSettings
from rankscope_operator.webhook.inject.pod import Injection, inject
from rankscope_operator.webhook.inject.pod_resources import is_guaranteed, total
from rankscope_operator.webhook.inject.sidecar_resources import NamespaceRules

OUTPUT = {"RANKSCOPE_OUTPUT_DIR": "/rankscope/output"}
NSYS = {"rankscope.dev/nsys": "enabled"}
ASCEND = {"rankscope.dev/ascend": "enabled"}


def injected(pod, sidecar=None, is_targeted=False, **options):
    settings = SidecarSettings(image="sidecar:1", **(sidecar or {}))
    hub = "hub.system.svc", "127.96.0.9", 8443, "PEM"
    return inject(pod, Injection(settings, InjectionSettings(**options), *hub, is_targeted=is_targeted))


def pod(*containers, labels=None, annotations=None, **spec):
    metadata = {key: value for key, value in (("labels", labels), ("annotations", annotations)) if value}
    return {"metadata": metadata, "spec": {"containers": list(containers or [{"name": "trainer"}]), **spec}}


def with_env(name="trainer", **variables):
    return {"name": name, "env": [{"name": key, "value": value} for key, value in variables.items()]}


def env(container):
    return {variable["name"]: variable.get("value") for variable in container.get("env", ())}


def trainer(result):
    return result["spec"]["containers"][0]


def sidecar(result):
    return result["spec"]["initContainers"][-1]


def test_a_plain_pod():
    before = pod(initContainers=[{"name": "fetch"}])
    untouched = copy.deepcopy(before)
    result = injected(before)

    assert before == untouched
    assert [container["name"] for container in result["spec"]["containers"]] == ["trainer"]
    assert [container["name"] for container in result["spec"]["initContainers"]] == [
        "fetch",
        "rankscope-probe",
        "rankscope-probe-c0",
        "rankscope",
    ]
    assert result["spec"]["initContainers"][0] == {"name": "fetch"}
    assert env(trainer(result)) == {
        "RANKSCOPE_OUTPUT_DIR": "/rankscope/output",
        "RANKSCOPE_KINETO_USE_DAEMON": "1",
        "KINETO_IPC_SOCKET_DIR": "/rankscope/c0",
        "KINETO_ONDEMAND_TRACE_DIR": "/rankscope/c0",
        "KINETO_CONFIG": "/rankscope/config/kineto.conf",
        "PYTHONPATH": "/rankscope/c0/probe:/rankscope/c0/probe/image",
        "RANKSCOPE_KINETO_VARIABLES": "KINETO_IPC_SOCKET_DIR KINETO_ONDEMAND_TRACE_DIR KINETO_CONFIG",
        "RANKSCOPE_COMMAND": "\x1f",
    }
    assert len(str(result["metadata"])) < 300
    assert sidecar(result)["restartPolicy"] == "Always"
    assert env(sidecar(result))["RANKSCOPE_HUB_ADDRESS"] == "127.96.0.9"


def test_nothing_can_block_restart_or_evict_the_pod():
    result = injected(pod())
    assert not {"livenessProbe", "readinessProbe", "startupProbe", "ports"} & sidecar(result).keys()
    assert "shareProcessNamespace" not in result["spec"]
    assert all("sizeLimit" not in volume.get("emptyDir", {}) for volume in result["spec"]["volumes"])
    assert all(set(amounts) == {"cpu", "memory"} for amounts in sidecar(result)["resources"].values())
    volumes = {volume["name"]: volume for volume in result["spec"]["volumes"]}
    sources = {kind for mount in trainer(result)["volumeMounts"] for kind in volumes[mount["name"]] if kind != "name"}
    assert sources == {"emptyDir", "downwardAPI"}  # neither the token nor anything that the sidecar makes


def test_twice_changes_nothing_and_a_stripped_restart_policy_is_put_back():
    once = injected(pod())
    assert injected(once) == once
    stripped = copy.deepcopy(once)
    del sidecar(stripped)["restartPolicy"]
    assert injected(stripped) == once


def test_disabled_wins():
    opted_out = pod(labels={"rankscope.dev/inject": "disabled"})
    assert injected(opted_out) == opted_out


def test_the_user_s_values_stay():
    result = injected(pod(with_env(KINETO_USE_DAEMON="0", KINETO_CONFIG="/mine")))
    names = [variable["name"] for variable in trainer(result)["env"]]
    assert len(names) == len(set(names))
    assert (env(trainer(result))["KINETO_USE_DAEMON"], env(trainer(result))["KINETO_CONFIG"]) == ("0", "/mine")
    assert env(trainer(result))["RANKSCOPE_KINETO_VARIABLES"] == "KINETO_IPC_SOCKET_DIR KINETO_ONDEMAND_TRACE_DIR"


@pytest.mark.parametrize("variable", ["KINETO_IPC_SOCKET_DIR", "KINETO_ONDEMAND_TRACE_DIR"])
def test_a_container_with_a_daemon_of_its_own_is_left_alone(variable):
    own = with_env(**{variable: "/theirs"})
    result = injected(pod(own))
    assert env(trainer(result)) == env(own) | OUTPUT
    assert variable in result["metadata"]["annotations"]["rankscope.dev/not-injected"]


def test_each_container_has_its_own_folder_at_one_path_in_both():
    result = injected(pod({"name": "a"}, {"name": "istio-proxy"}, {"name": "b"}))
    a, proxy, b = result["spec"]["containers"]
    assert proxy == {"name": "istio-proxy"}
    assert env(sidecar(result))["RANKSCOPE_FOLDERS"] == "a=/rankscope/c0 b=/rankscope/c1"
    assert a["volumeMounts"][0] != b["volumeMounts"][0]
    assert all(container["volumeMounts"][0] in sidecar(result)["volumeMounts"] for container in (a, b))


def test_an_annotation_picks_the_containers():
    result = injected(pod({"name": "logs"}, {"name": "b"}, annotations={"rankscope.dev/containers": "b, absent"}))
    assert [bool(env(container)) for container in result["spec"]["containers"]] == [False, True]


def test_kineto_can_be_left_out_for_a_torch_that_it_crashes():
    result = injected(pod(annotations={"rankscope.dev/kineto": "disabled"}))
    assert env(trainer(result)) == OUTPUT
    assert sidecar(result)["name"] == "rankscope"


@pytest.mark.parametrize(
    ("options", "annotations", "expected"),
    [
        ({}, {}, (None, None)),
        ({"teardown_cupti": True, "kineto_init_delay_seconds": 5}, {}, ("1", "5")),
        ({"teardown_cupti": True}, {"rankscope.dev/teardown-cupti": "disabled"}, ("0", None)),
        ({}, {"rankscope.dev/teardown-cupti": "enabled", "rankscope.dev/kineto-init-delay": "3"}, ("1", "3")),
        ({}, {"rankscope.dev/kineto-init-delay": "soon"}, (None, None)),
    ],
)
def test_kineto_s_settings(options, annotations, expected):
    variables = env(trainer(injected(pod(annotations=annotations), **options)))
    assert (variables.get("TEARDOWN_CUPTI"), variables.get("KINETO_DAEMON_INIT_DELAY_S")) == expected


def test_ray_keeps_its_own_trace_folder():
    assert env(trainer(injected(pod(labels={"ray.io/cluster": "c"}))))["KINETO_ONDEMAND_TRACE_DIR"] == "/"


@pytest.mark.parametrize(
    ("resources", "equal"),
    [
        ({"limits": {"cpu": "2", "memory": "1Gi"}}, True),
        ({"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "2000m", "memory": "1024Mi"}}, True),
        ({"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "1"}}, False),
        ({}, False),
    ],
)
def test_a_guaranteed_pod_stays_guaranteed(resources, equal):
    ours = sidecar(injected(pod({"name": "trainer", "resources": resources})))["resources"]
    assert (ours["requests"] == ours["limits"]) is equal


def test_a_guaranteed_sidecar_never_has_whole_cpus():
    guaranteed = pod({"name": "trainer", "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}})
    assert sidecar(injected(guaranteed))["resources"]["requests"] == {"cpu": "999m", "memory": "512Mi"}


def test_the_sidecar_has_a_seccomp_profile_only_where_the_trainer_has():
    confined = {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}
    pods = pod(), pod(**confined), pod({"name": "trainer", **confined})
    assert ["seccompProfile" in sidecar(injected(one))["securityContext"] for one in pods] == [False, True, True]


@pytest.mark.parametrize(
    ("terms", "is_skipped"),
    [([("In", "windows")], True), ([("NotIn", "linux")], True), ([("In", "windows"), ("In", "linux")], False)],
)
def test_a_pod_that_an_affinity_pins_to_windows_is_left_alone(terms, is_skipped):
    key = "kubernetes.io/os"
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]} for operator, value in terms]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    assert ("initContainers" not in injected(pod(affinity=affinity))["spec"]) is is_skipped


def test_a_pod_with_one_budget_for_all_its_containers_stays_valid():
    assert sidecar(injected(pod(resources={"limits": {"cpu": "2", "memory": "1Gi"}})))["resources"] == {}


@pytest.mark.parametrize(("theirs", "ours"), [({}, 65532), ({"runAsUser": 0}, 65532), ({"runAsUser": 1000}, 1000)])
def test_the_sidecar_is_never_root(theirs, ours):
    assert sidecar(injected(pod(securityContext=theirs)))["securityContext"]["runAsUser"] == ours


def test_pull_secrets_are_added_once():
    result = injected(pod(imagePullSecrets=[{"name": "a"}]), sidecar={"pull_secrets": ["a", "b"]})
    assert result["spec"]["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (pod(os={"name": "windows"}), "Windows"),
        (pod({"name": "rankscope"}), "container of its own"),
        (pod(volumes=[{"name": "rankscope-c0"}]), "volume"),
        (pod({"name": "trainer", "volumeMounts": [{"name": "code", "mountPath": "/rankscope"}]}), "mounts"),
        (pod(annotations={"rankscope.dev/containers": "typo"}), "no container"),
    ],
)
def test_a_pod_that_would_become_invalid_is_only_told_why(before, cause):
    result = injected(before)
    assert result["spec"] == before["spec"]
    assert cause in result["metadata"]["annotations"]["rankscope.dev/not-injected"]


OURS = "/rankscope/c0/probe"


@pytest.mark.parametrize(
    ("mode", "requested", "container", "path", "added"),
    [
        ("auto", None, {"name": "t"}, f"{OURS}:{OURS}/image", 3),
        ("auto", None, with_env(PYTHONPATH="/code"), f"{OURS}:/code", 2),
        ("auto", None, with_env(PYTHONPATH=""), OURS, 2),
        ("auto", "disabled", with_env(PYTHONPATH="/code"), "/code", 1),
        ("annotation", None, with_env(PYTHONPATH="/code"), "/code", 1),
        ("annotation", "enabled", {"name": "t"}, f"{OURS}:{OURS}/image", 3),
        ("always", None, {"name": "t", "envFrom": [{}]}, f"{OURS}:$(PYTHONPATH)", 3),
        ("auto", None, {"name": "t", "env": [{"name": "PYTHONPATH", "valueFrom": {}}]}, f"{OURS}:$(PYTHONPATH)", 2),
    ],
)
def test_the_probe(mode, requested, container, path, added):
    result = injected(pod(container, annotations=requested and {"rankscope.dev/guard": requested}), guard=mode)
    assert (env(trainer(result)).get("PYTHONPATH"), len(result["spec"]["initContainers"])) == (path, added)
    assert injected(result, guard=mode) == result


def in_a_shell(line):
    return {"name": "trainer", "command": ["sh", "-c"], "args": [line]}


@pytest.mark.parametrize(
    ("line", "is_targeted", "annotations", "has_the_variable", "unwatched"),
    [
        ("python t.py", False, {}, False, None),
        ("python t.py", True, {}, True, None),
        ("python t.py", False, {"rankscope.dev/kineto": "enabled"}, True, None),
        ("PYTHONPATH=/app:$(PYTHONPATH) python t.py", True, {}, True, None),
        ("PYTHONPATH=/app python t.py", True, {}, False, "its command replaces PYTHONPATH"),
        ("python -I t.py", False, {"rankscope.dev/kineto-start": "early"}, False, "its command runs python -I"),
        ("python -I prepare.py; python t.py", True, {}, False, None),
        ("python -I t.py", False, {"rankscope.dev/guard": "disabled"}, True, None),
    ],
)
def test_who_gets_kineto_s_variable(line, is_targeted, annotations, has_the_variable, unwatched):
    result = injected(pod(in_a_shell(line), annotations=annotations), is_targeted=is_targeted)
    assert ("KINETO_USE_DAEMON" in env(trainer(result))) is has_the_variable
    assert result["metadata"]["annotations"].get("rankscope.dev/unwatched") == unwatched


@pytest.mark.parametrize("line", ["python -S t.py", "export PYTHONPATH=${PYTHONPATH:-$(git root)}; python t.py"])
def test_a_path_that_the_probe_could_not_give_back_is_left_alone(line):
    result = injected(pod(in_a_shell(line)))
    assert "PYTHONPATH" not in env(trainer(result)) and "rankscope.dev/unwatched" in result["metadata"]["annotations"]


def test_the_probe_is_told_a_command_that_may_give_an_empty_path_a_default():
    def told(**fields):
        return env(trainer(injected(pod({"name": "trainer", **fields})))).get("RANKSCOPE_COMMAND")

    assert told(command=["./start.sh"], args=["$(A)"], workingDir="/w") == "/w\x1f./start.sh\x1f$(A)"
    assert told(command=["python", "t.py"]) is None
    assert told(command=["./start.sh"], env=[{"name": "PYTHONPATH", "value": "/code"}]) is None
    assert told(command=["sh", "-c", "#" * 100_000], args=["x" * 100_000]) is None


def test_what_env_from_gives_is_noted_before_it_is_hidden():
    variables = env(trainer(injected(pod({"name": "trainer", "envFrom": [{}]}))))
    for name in "KINETO_CONFIG", "PYTHONPATH":
        assert variables[f"RANKSCOPE_GIVEN_{name}"] == f"$({name})"
        assert list(variables).index(f"RANKSCOPE_GIVEN_{name}") < list(variables).index(name)


def test_only_our_volumes_are_marked_safe_to_evict():
    key, never = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", {"x.io/safe-to-evict": "false"}
    theirs = [{"name": "cache", "emptyDir": {}}, {"name": "checkpoints", "emptyDir": {}}]
    result = injected(pod(volumes=theirs, annotations={key: "cache"} | never))
    local = {volume["name"] for volume in result["spec"]["volumes"] if "emptyDir" in volume}
    assert set(result["metadata"]["annotations"][key].split(",")) == local - {"checkpoints"}
    assert result["metadata"]["annotations"].items() >= never.items()


def test_no_program_runs_from_the_node_s_disk_and_no_trace_goes_to_memory():
    spec = injected(pod())["spec"]
    in_memory = {volume["name"] for volume in spec["volumes"] if volume.get("emptyDir") == {"medium": "Memory"}}
    note = spec["initContainers"][1]
    [holder] = [mount for mount in note["volumeMounts"] if note["command"][0].startswith(mount["mountPath"])]
    assert holder["name"] in in_memory
    assert in_memory.isdisjoint(mount["name"] for mount in spec["containers"][0]["volumeMounts"])


def test_nsys_wraps_the_container_with_the_accelerator():
    gpu = {"name": "b", "command": ["python"], "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    result = injected(pod({"name": "logs", "command": ["ship"]}, gpu, annotations=NSYS))
    assert env(sidecar(result))["RANKSCOPE_NSYS_FOLDERS"] == "b=/rankscope/c0"


@pytest.mark.parametrize(
    ("chart", "annotation", "is_held"), [("late", "early", False), ("early", None, False), ("early", "late", True)]
)
def test_the_early_start(chart, annotation, is_held):
    annotations = annotation and {"rankscope.dev/kineto-start": annotation}
    result = injected(pod(annotations=annotations), is_targeted=is_held, kineto_start=chart)
    assert env(trainer(result))["KINETO_USE_DAEMON"] == "1"
    assert ("KINETO_USE_DAEMON" in env(trainer(result))["RANKSCOPE_KINETO_VARIABLES"]) is is_held


@pytest.mark.parametrize(("theirs", "non_root"), [({}, False), ({"runAsNonRoot": True}, True)])
def test_the_trainer_s_image_is_asked_with_no_right_secret_or_gpu_of_the_trainer_s(theirs, non_root):
    container = with_env(TOKEN="secret") | {"image": "llm:1", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    container["securityContext"] = {"privileged": True, **theirs}
    _, note, ours = injected(pod(container), sidecar={"run_as_user": None})["spec"]["initContainers"]
    assert (note["image"], note["resources"], env(note)) == (
        "llm:1",
        ours["resources"],
        {"NVIDIA_VISIBLE_DEVICES": "void"},
    )
    assert note["securityContext"] == ours["securityContext"] | {"runAsNonRoot": non_root}


def test_an_inherited_root_is_replaced_even_where_the_chart_names_no_user():
    users = [
        sidecar(injected(pod(securityContext=theirs), sidecar={"run_as_user": None}))["securityContext"].get(
            "runAsUser"
        )
        for theirs in ({}, {"runAsUser": 0})
    ]
    assert users == [None, 65532]


def test_all_chosen_containers_share_one_output_folder_that_their_variables_can_name():
    result = injected(pod(with_env("a", LOGS="$(RANKSCOPE_OUTPUT_DIR)/tb"), {"name": "b"}))
    shared = {"name": "rankscope-output", "mountPath": "/rankscope/output"}
    assert all(shared in container["volumeMounts"] for container in (*result["spec"]["containers"], sidecar(result)))
    assert [volume["name"] for volume in result["spec"]["volumes"]].count("rankscope-output") == 1
    assert list(env(trainer(result)))[:2] == ["RANKSCOPE_OUTPUT_DIR", "LOGS"]


def test_nsys_wraps_the_first_chosen_container_only():
    options = {"rankscope.dev/nsys-trace": "cuda, osrt", "rankscope.dev/nsys-cuda-memory-usage": "enabled"}
    containers = {"name": "a", "command": ["python"], "args": ["t.py"]}, {"name": "logs", "command": ["ship"]}
    result = injected(pod(*containers, annotations=NSYS | options))
    a, logs = result["spec"]["containers"]
    assert a["command"] == [
        "/bin/sh",
        "/rankscope/config/nsys.sh",
        "wrap",
        "/rankscope/c0",
        "cuda,osrt",
        "true",
        "python",
    ]
    assert (a["args"], logs["command"], env(a)) == (["t.py"], ["ship"], OUTPUT)
    assert env(sidecar(result))["RANKSCOPE_NSYS_FOLDERS"] == "a=/rankscope/c0"
    assert injected(result) == result


def test_ascend_gets_its_folder_and_no_kineto():
    result = injected(pod(annotations=ASCEND))
    assert env(trainer(result)) == OUTPUT | {"PROF_CONFIG_PATH": "/rankscope/c0"}
    assert env(sidecar(result))["RANKSCOPE_ASCEND_FOLDERS"] == "trainer=/rankscope/c0"


@pytest.mark.parametrize(
    ("container", "annotations", "cause"),
    [
        ({"name": "t", "args": ["t.py"]}, NSYS, "only in its image"),
        ({"name": "t", "command": ["/opt/nsys", "profile"]}, NSYS, "already"),
        ({"name": "t", "command": ["python"]}, NSYS | {"rankscope.dev/nsys-trace": "cuda;id"}, "not a list"),
        ({"name": "t", "command": ["python"]}, NSYS | ASCEND, "both"),
        (with_env(PROF_CONFIG_PATH="/mine"), ASCEND, "PROF_CONFIG_PATH"),
    ],
)
def test_a_container_that_cannot_be_prepared_is_left_alone_and_told_why(container, annotations, cause):
    result = injected(pod(container, annotations=annotations))
    assert (trainer(result).get("command"), env(trainer(result))) == (container.get("command"), env(container) | OUTPUT)
    assert cause in result["metadata"]["annotations"]["rankscope.dev/not-injected"]
    assert cause in env(sidecar(result))["RANKSCOPE_UNPREPARED"]


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["torchrun", "--nnodes=8", "train.py"]},
        {"command": ["sh", "-c", 'torchrun --nnodes "2:${N}" train.py'], "env": [{"name": "N", "value": "8"}]},
        {"command": ["accelerate", "launch", "--num_machines", "$(N)"], "env": [{"name": "N", "value": "8"}]},
        with_env(PET_NNODES="4:8"),
    ],
)
@pytest.mark.parametrize(("spare_mib", "sidecars"), [(0, 0), (600, 4), (2048, 8), (50_000, 8)])
def test_the_first_pods_sidecars_leave_a_quota_to_the_last_pods(container, spare_mib, sidecars):
    hard, used, found = (8 * 4096 + spare_mib) << 20, 0, 0
    for index in range(8):
        quota = {"metadata": {"name": "team"}, "spec": {"hard": {"limits.memory": hard}}}
        rules = NamespaceRules(quotas=[quota | {"status": {"used": {"limits.memory": used}}}])
        plain = pod(
            {"name": "trainer", "resources": {"limits": {"memory": "4Gi"}, "requests": {"memory": "1Gi"}}} | container,
            labels={"batch.kubernetes.io/job-completion-index": str(index)},
        )
        settings = SidecarSettings(image="sidecar:1"), InjectionSettings(), "hub", None, 8443, "PEM", rules
        result = inject(plain, Injection(*settings))
        found += (has_one := "initContainers" in result["spec"])
        assert result["metadata"]["annotations"].get("rankscope.dev/not-injected-reason") == (
            None if has_one else "NoRoom"
        )
        used += (4 << 30) + (quantity(sidecar(result)["resources"]["limits"]["memory"]) if has_one else 0)
    assert used <= hard and found == sidecars


@pytest.mark.parametrize(
    "helper",
    [
        {"name": "wait", "command": ["argoexec", "wait"]},
        {"name": "flyte-copilot-uploader", "command": ["/bin/copilot"]},
    ],
)
def test_a_workflow_s_helper_is_left_alone(helper):
    step = {"name": "main", "command": ["/var/run/argo/argoexec", "emissary", "--", "python", "train.py"]}
    result = injected(pod(helper, step))
    first, main = result["spec"]["containers"]
    assert first == helper and env(main)["PYTHONPATH"].startswith("/rankscope/c0/probe")
    assert "rankscope.dev/unwatched" not in result["metadata"]["annotations"]


def test_nsys_wraps_the_default_container_where_none_shows_that_it_trains():
    containers = {"name": "logs", "command": ["tail"]}, {"name": "main", "command": ["python", "train.py"]}
    result = injected(pod(*containers, annotations=NSYS | {"kubectl.kubernetes.io/default-container": "main"}))
    assert [container["command"][0] for container in result["spec"]["containers"]] == ["tail", "/bin/sh"]


@pytest.mark.parametrize(("labels", "is_noted"), [({}, True), ({"skypilot-cluster-name": "a"}, False)])
def test_skypilot_s_own_python_says_nothing_of_the_job_s(labels, is_noted):
    runtime = {"name": "ray-node", "command": ["bash", "-c", "env -u PYTHONPATH python -m ray start; sleep infinity"]}
    assert ("rankscope.dev/unwatched" in injected(pod(runtime, labels=labels))["metadata"]["annotations"]) == is_noted


TOPOLOGY, ADMISSION = {"name": "kueue.x-k8s.io/topology"}, {"name": "kueue.x-k8s.io/admission"}
BURSTABLE = {"name": "trainer", "resources": {"requests": {"cpu": "8", "memory": "8Gi"}}}
GUARANTEED = {"name": "trainer", "resources": {"limits": {"cpu": "8", "memory": "8Gi"}}}
LARGER = {"name": "fetch", "resources": {"limits": {"cpu": "9", "memory": "9Gi"}}}


@pytest.mark.parametrize(
    "plain",
    [pod(), pod(BURSTABLE), pod(GUARANTEED, initContainers=[LARGER]), pod(GUARANTEED, resources=LARGER["resources"])],
)
def test_a_pod_that_kueue_has_placed_does_not_grow(plain):
    result = injected(plain | {"spec": plain["spec"] | {"schedulingGates": [TOPOLOGY]}})
    assert sidecar(result)["name"] == "rankscope" and is_guaranteed(result["spec"]) == is_guaranteed(plain["spec"])
    for name in "cpu", "memory":
        assert total(result["spec"], "requests", name) == total(plain["spec"], "requests", name)


def test_a_guaranteed_pod_that_kueue_has_placed_is_left_out_unless_kueue_counts_its_sidecar():
    result = injected(pod(GUARANTEED, schedulingGates=[TOPOLOGY]))
    assert "initContainers" not in result["spec"]
    assert "above its request" in result["metadata"]["annotations"]["rankscope.dev/not-injected"]
    assert sidecar(injected(pod(GUARANTEED, schedulingGates=[ADMISSION, TOPOLOGY])))["name"] == "rankscope"


def test_the_sidecar_starts_after_istio_s_native_proxy_and_so_ends_before_it():
    proxy = {"name": "istio-proxy", "restartPolicy": "Always"}
    result = injected(pod(initContainers=[{"name": "istio-init"}, proxy]))
    assert result["spec"]["initContainers"][:2] == [{"name": "istio-init"}, proxy]
    assert sidecar(result)["name"] == "rankscope"
