"""The probe in a cluster. What it does inside a trainer is in tests/probe."""

import json

from tests.e2e import faults
from tests.e2e.exits import NO_PROBE, SECONDS, exit_codes
from tests.e2e.tenant import condition, outcomes, trainer_container
from tests.waiting import eventually

SIGSEGV = 139


def test_without_the_probe_torch_crashes_and_the_status_has_warned(tenant):
    """If this fails, torch has fixed the crash, and docs/concepts/safety.md should say from which version."""
    codes, status = exit_codes(tenant, "bare", "time", [1], NO_PROBE)
    assert codes == [SIGSEGV] and "SIGSEGV" in condition(status, "Complete")["message"]
    eventually(lambda: {"NoProbe", "TrainerEndedInWindow"} <= {event.reason for event in tenant.events("bare")})


def test_with_the_label_alone_a_trainer_that_ends_in_the_window_delivers_what_it_has(tenant):
    codes, status = exit_codes(tenant, "time", "time", [1, SECONDS - 0.3], {})
    assert (codes, outcomes(status)) == ([0, 0], {"time-0": "Captured", "time-1": "Captured"})
    assert condition(status, "Complete")["message"].endswith("A trainer ended inside the window.")


def test_an_image_s_own_path_and_sitecustomize_work_under_the_restricted_level(tenants):
    tenant = tenants({"pod-security.kubernetes.io/enforce": "restricted"})
    files = {"library.py": "", "sitecustomize.py": "print('their sitecustomize')"}
    tenant.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "src"}, "data": files})
    script = "import library, os, runpy, sys; print(sys.path[1:3]); runpy.run_path('/app/trainer.py', None, '__main__')"
    security = {"runAsNonRoot": True, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}}
    security |= {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container = trainer_container(image="with-a-path:7", command=["python", "-uc", script], securityContext=security)
    container["volumeMounts"].append({"name": "src", "mountPath": "/src"})
    pod = tenant.pod("job", container, volumes=[{"name": "src", "configMap": {"name": "src"}}])
    assert not any("sh" in one["command"][0].rpartition("/")[2] for one in pod["spec"]["initContainers"])
    tenant.await_training("job")

    tenant.succeed("capture")
    first, second = tenant.sandbox.logs(tenant.name, "job", "trainer").splitlines()
    assert first == "their sitecustomize" and second.endswith("'/opt/more']")


def test_a_script_in_a_config_map_keeps_its_default_path_and_the_job_is_captured(tenant):
    files = {"library.py": "", "start.sh": 'export PYTHONPATH=${PYTHONPATH:-$(dirname "$0")}\nexec "$@"'}
    tenant.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "src"}, "data": files})
    script = "import library, runpy; runpy.run_path('/app/trainer.py', None, '__main__')"
    container = trainer_container(command=["sh", "/src/start.sh"], args=["python", "-c", script])
    container["volumeMounts"].append({"name": "src", "mountPath": "/src"})
    tenant.pod("job", container, volumes=[{"name": "src", "configMap": {"name": "src"}}])
    tenant.await_training("job")
    tenant.succeed("capture")


def test_ranks_of_several_pods_hold_the_same_steps_and_their_evidence_is_stored(tenant):
    pods = tenant.job("train", pods=2, ranks=1)
    tenant.await_training(*pods)
    for method, options in ("daemon", {}), ("torch.profiler", {"method": "profiler"}):
        status = tenant.succeed(
            method, window={"steps": 6, "delay": "3s", "warmup": "0s"}, collectors={"torch": options}
        )
        manifest = tenant.manifest(status)
        assert [(item["rank"], item["method"]) for item in manifest["artifacts"]] == [(0, method), (1, method)]
        files = [item["path"] for item in manifest["derived"] if item["collector"] == "probe"]
        first, second = (json.loads(tenant.read(status["url"], path))["processes"][0] for path in files)
        assert (first["rank"], second["rank"], len(first["steps"])) == (0, 1, 7)
        assert [number for number, _ in first["steps"]] == [number for number, _ in second["steps"]]
        assert "NoProbe" not in {event.reason for event in tenant.events(method)}


def test_a_rank_that_the_probe_cannot_reach_is_captured_after_a_warning_and_its_spawned_worker_is_spared(tenant):
    container = trainer_container(ranks=1, env={"SPAWNED_WORKERS": "1"})
    container["command"][-1:-1] = [
        "--no-python",
        "sh",
        "-c",
        'exec python $(printenv FLAG) "$0"',
    ]
    container["env"].append({"name": "FLAG", "value": "-I"})  # so that the webhook cannot tell
    tenant.pod("job", container, annotations={"rankscope.dev/kineto": "enabled"})
    tenant.await_training("job")
    tenant.session("epoch", window={"duration": "4s", "warmup": "1s", "delay": "1s"})
    assert "probe is missing" in condition(tenant.await_phase("epoch", "Capturing"), "Ready")["message"]
    faults.await_window(tenant, "epoch")
    assert len(list(tenant.sandbox.volume(tenant.name, "job", "rankscope-c0").glob("*.tmp"))) == 1
    (tenant.control("job") / "next-epoch").touch()

    assert tenant.await_end("epoch")["phase"] == "Succeeded"
    assert not (tenant.control("job") / "next-epoch").exists()
    tenant.assert_unharmed("job")
