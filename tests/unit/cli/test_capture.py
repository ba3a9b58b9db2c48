"""capture, as far as it goes without a cluster."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from rankscope.api.collectors import Collectors
from rankscope.api.spec import Spec
from rankscope.api.target import WorkloadKind
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.resource import fit_to_pods
from rankscope.client.kube.sessions import Session
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.naming import workload_target
from rankscope.messages import about_pods
from rankscope.messages.problems import explained, problem_of
from rankscope.messages.text import join
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.status import pod_result
from rankscope_cli.capture import result_text
from rankscope_cli.capture.flags import FLAGS
from rankscope_cli.capture.progress import Log, table
from rankscope_cli.output.terminal import console
from tests.unit.cli.flags import sample_words
from tests.unit.operator.builders import pod


def spec_of(rankscope, *words):
    result = rankscope("capture", *words, "--dry-run", "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["spec"]


def test_the_manifest_for_git_is_the_same_each_time_and_holds_only_what_was_asked(rankscope):
    words = ("-n", "ml", "capture", "job/llama", "--steps", "5", "--dry-run", "-o", "yaml")
    assert rankscope(*words).stdout == rankscope(*words).stdout
    assert yaml.safe_load(rankscope(*words).stdout) == {
        "apiVersion": "rankscope.dev/v1alpha1",
        "kind": "ProfileSession",
        "metadata": {"name": "llama", "namespace": "ml"},
        "spec": {"target": {"workload": {"kind": "Job", "name": "llama"}}, "window": {"steps": 5}},
    }


@pytest.mark.parametrize(
    ("words", "kind"),
    [(f"{kind.lower()}/x", kind) for kind in WorkloadKind]
    + [("sts x", "StatefulSet"), ("PyTorchJobs.kubeflow.org/x", "PyTorchJob"), ("job.batch/x", "Job")]
    + [("job.batch.volcano.sh/x", "VolcanoJob"), ("vcjob/x", "VolcanoJob"), ("lws/x", "LeaderWorkerSet")],
)
def test_every_kind_is_taken_as_kubectl_writes_it(rankscope, words, kind):
    assert spec_of(rankscope, *words.split())["target"] == {"workload": {"kind": kind, "name": "x"}}


@pytest.mark.parametrize(
    ("selector", "matching", "other"),
    [
        ("app=llama", {"app": "llama"}, {"app": "gpt"}),
        ("a.io/app==llama, role != head", {"a.io/app": "llama"}, {"a.io/app": "llama", "role": "head"}),
        ("role in (a, b),tier", {"role": "b", "tier": ""}, {"role": "b"}),
        ("role notin (a,b),!spot", {"role": "c"}, {"spot": "yes"}),
        ("empty=", {"empty": ""}, {}),
    ],
)
def test_a_selector_means_what_it_means_to_kubectl(rankscope, selector, matching, other):
    parsed = Spec.model_validate(spec_of(rankscope, "-l", selector)).target.selector
    assert parsed.matches(matching) and not parsed.matches(other)


def test_every_option_of_every_collector_has_a_flag():
    paths = {flag.path[1:] for flag in FLAGS}
    for field in Collectors.model_fields.values():
        model = field.annotation.__args__[0]
        assert {(field.alias,), *((field.alias, option.alias) for option in model.model_fields.values())} <= paths
    assert len({flag.name for flag in FLAGS}) == len(FLAGS)


def test_any_flag_turns_its_collector_on(rankscope):
    words = [
        "--shapes",
        "--pyspy-rate=9",
        "--no-files-compress",
        "--files-globs=a,b",
        "--files-globs=c",
        "--gpu-metrics",
    ]
    assert spec_of(rankscope, "job/x", *words, "--duration=2.5", "--max-pods=3") == {
        "target": {"workload": {"kind": "Job", "name": "x"}, "maxPods": 3},
        "window": {"duration": "2.5s"},
        "collectors": {
            "torch": {"shapes": True},
            "pyspy": {"rate": 9},
            "files": {"globs": ["a", "b", "c"], "compress": False},
            "gpuMetrics": {},
        },
    }
    ascend = [word for flag in FLAGS if flag.path[1] == "ascend" for word in sample_words(flag)]
    assert spec_of(rankscope, "job/x", "--steps=2", *ascend)["collectors"]["ascend"]["level"] == "Level2"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "Name one workload"),
        (["job/x", "-l", "a=b"], "Name one workload"),
        (["jbo/x"], "Did you mean job?"),
        (["cronjob/x"], "not a kind"),
        (["job/"], "not one workload"),
        (["job/a", "job/b"], "not one workload"),
        (["job/X_y"], "cannot be a Job's name"),
        (["-l", ""], "not a label selector"),
        (["-l", "a=b,"], "not a label selector"),
        (["-l", "a=b c"], "not a label selector"),
        (["-l", "a in ()"], "not a label selector"),
        (["job/x", "--name", "Big"], "--name"),
        (["job/x", "--steps=5", "--duration=3"], "--steps: give duration or steps, not both"),
        (["job/x", "--steps=0"], "--steps: input should be greater"),
        (["job/x", "--steps=five"], "--steps"),
        (["job/x", "--steps=900"], "add --allow-long"),
        (["job/x", "--duration=1m"], "add --allow-long"),
        (["job/x", "--duration=5 seconds"], "--duration: must be a duration"),
        (["job/x", "--duration=1.2.3"], "--duration: must be a duration"),
        (["job/x", "--timeout=99999999999999999999h"], "--timeout: must be a duration"),
        (["job/x", "--nsys", "--shapes"], "--nsys: torch and nsys cannot run together"),
        (["job/x", "--ascend"], "--steps: ascend counts steps"),
        (["job/x", "--min-pods=3", "--max-pods=2"], "--min-pods must not be greater than --max-pods"),
        (["job/x", "--destination=bucket"], "--destination: must be s3://"),
        (["job/x", "--secret=A"], "--secret: 'A'"),
        (["job/x", "--open"], "no run to download"),
        (["prof/x", "--steps=5"], "only followed"),
    ],
)
def test_a_mistake_names_its_flag(rankscope, words, complaint):
    result = rankscope("capture", *words, "--dry-run")
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("command", ["capture", "doctor"])
def test_no_cluster_is_a_sentence(rankscope, tmp_path, command):
    assert "There is no kubeconfig" in rankscope(command, "job/x").stderr
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    result = rankscope(command, "job/x")
    assert result.returncode == 1 and "no usable answer from the cluster at https://127.0.0.1:1" in result.stderr
    assert "cannot be a namespace" in rankscope(command, "job/x", "-n", "../x").stderr

    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "sh",
        "args": ["-c", "echo expired >&2; exit 1"],
    }
    config["users"], config["contexts"][0]["context"]["user"] = [{"name": "u", "user": {"exec": plugin}}], "u"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    assert "its login plugin failed (exec: process returned 1. expired)" in rankscope(command, "job/x").stderr


@pytest.mark.parametrize(
    ("folders", "asked", "fields"),
    [
        ("RANKSCOPE_FOLDERS", {}, {}),
        ("RANKSCOPE_NSYS_FOLDERS", {}, {"collectors": {"nsys": {}}}),
        ("RANKSCOPE_NSYS_FOLDERS", {"collectors": {"pyspy": {}}}, {"collectors": {"pyspy": {}}}),
        ("RANKSCOPE_ASCEND_FOLDERS", {}, {"collectors": {"ascend": {}}, "window": {"steps": 5}}),
    ],
)
def test_the_default_collector_is_the_one_that_the_pods_are_prepared_for(folders, asked, fields):
    assert fit_to_pods(asked, Entry(workload_target(WorkloadKind.JOB, "x"), [pod("a", folders=folders)])) == fields


def session(phase, *results, generation=1, **status):
    ready = {"type": "Ready", "status": "False", "reason": "Any", "message": "Why.", "observedGeneration": 1}
    status |= {"observedGeneration": 1, "phase": phase, "results": results, "pods": {"matched": 1000}}
    status["conditions"] = [ready | {"lastTransitionTime": "2027-01-01T00:00:00Z"}]
    spec = {"target": {"workload": {"kind": "Job", "name": "x"}}}
    return Session(
        {"metadata": {"name": "s", "namespace": "ml", "generation": generation}, "spec": spec, "status": status}
    )


def waiting_pod(name, outcome, detail):
    return pod_result(name, None, explained(problem_of(outcome, detail)), outcome).as_json()


def test_a_log_tells_each_change_once():
    log, young = (
        Log(),
        waiting_pod("b", Outcome.TOO_YOUNG, about_pods.POD_TOO_YOUNG()),
    )
    waiting = session("Pending", {"pod": "a", "message": "Ready."}, young)
    assert list(log.news(waiting)) == ["Pending: Why.", "  a: Ready", "  b: TooYoung. It is younger than --delay."]
    assert list(log.news(waiting)) == []
    assert list(log.news(session("Pending", *({"pod": name, "message": "Ready."} for name in "ab")))) == ["  b: Ready"]


@pytest.mark.parametrize(("waited", "advised"), [(0, False), (600, True)])
def test_a_pod_that_may_be_starting_gets_advice_only_after_a_while(waited, advised):
    silent = waiting_pod("a", Outcome.UNREACHABLE, "Silent.")
    *_, line = Log().news(session("Pending", silent, requestedAt=datetime.now(UTC) - timedelta(seconds=waited)))
    assert line.startswith("  a: Unreachable. Silent.") and ("NetworkPolicy" in line) == advised


def test_the_table_of_a_large_job_fits_a_screen_and_obeys_no_pod():
    results = [{"pod": f"p{n}", "outcome": "Error", "message": "\x1b[2J" + "long " * 200} for n in range(64)]
    with (screen := console()).capture() as captured:
        screen.print(table(session("Uploading", *results)))
    lines = captured.get().splitlines()
    assert (len(lines), lines[-1].strip()) == (13, "and 988 more pods")
    assert "\x1b" not in captured.get()


def test_the_status_of_an_earlier_spec_is_not_taken_for_the_end():
    assert not session("Succeeded", generation=2).phase.is_final


def test_the_result_tells_a_warning_of_pods_that_delivered():
    texts = {name: join(about_pods.DELIVERED(ranks=f"rank {name}"), "No memory.") for name in "01"}
    results = [pod_result(name, None, text, Outcome.CAPTURED).as_json() for name, text in texts.items()]
    lines = [
        line.text for line in result_text.result_lines(session("Succeeded", *results, verdict="fine"), KubeOptions())
    ]
    assert lines == ["Succeeded: Why.", "  Warning: No memory.", "", "Verdict: fine"]


def test_the_warning_of_an_older_controller_is_shown_as_it_was_written():
    messages = {"a": "Delivered rank 0.", "b": "Delivered rank 1. No memory."}
    results = [{"pod": name, "outcome": "Captured", "ranks": 1, "message": text} for name, text in messages.items()]
    lines = [line.text for line in result_text.result_lines(session("Succeeded", *results), KubeOptions())]
    assert lines == ["Succeeded: Why.", "  b: Delivered rank 1. No memory."]


WINDOW = {"start": "2027-01-01T00:00:00Z", "end": "2027-01-01T00:00:20Z"}


@pytest.mark.parametrize(
    ("seen", "quiet", "late"),
    [
        (session("Succeeded", generation=2), 10, 20),
        (session("Capturing", window=WINDOW), 40, 55),
        (session("Uploading"), 50, 70),
    ],
)
def test_a_status_that_stands_still_for_too_long_is_pointed_out(seen, quiet, late):
    assert result_text.overdue(seen, quiet) is None and result_text.overdue(seen, late)
    assert result_text.overdue(session("Pending"), 500) is None


@pytest.mark.parametrize("words", ["--dry-run job/x", "job/x --dry-run client", "job/x --dry-run=client"])
def test_dry_run_takes_its_value_or_none(rankscope, words):
    assert "kind: ProfileSession" in rankscope("capture", *words.split()).stdout
