"""capture, get, analyze and compare, on real runs in the sandbox."""

import gzip
import json
import re

import pytest
import yaml

from rankscope.api.spec import Spec
from rankscope_cli.capture.flags import FLAGS
from tests.e2e.command import KEYS
from tests.e2e.hta import open_in_hta
from tests.e2e.tenant import QUICK, Tenant, pod_template, sleeper
from tests.unit.cli.flags import sample_words


@pytest.fixture(scope="module")
def job(cluster):
    """A namespace whose job has a slow loader on rank 1, and the finished ProfileSession `first`."""
    tenant = Tenant(cluster)
    tenant.await_training(*tenant.job("train", pods=2, ranks=1, env={"SLOW_RANK": "1"}))
    tenant.succeed("first", window=QUICK | {"duration": "3s"})
    yield tenant
    tenant.close()


def test_a_run_is_downloaded_for_hta_and_gives_the_same_verdict_offline(job, rankscope, tmp_path):
    status = job.status("first")
    assert status["verdict"] in rankscope("get", "first", "-n", job.name, "-o", "run", "--merge")
    for path in "manifest.json", "report.html":
        assert (tmp_path / "run/bucket" / path).read_bytes() == job.read(status["url"], path)

    names = open_in_hta(tmp_path / "run")["names"]
    assert {rank: "gloo:all_reduce" in events for rank, events in names.items()} == {"0": True, "1": True}
    found = json.loads(rankscope("analyze", "run", "--json", without=["KUBECONFIG", *KEYS]))
    assert ([one["rank"] for one in found["ranks"]], found["verdict"]) == ([0, 1], status["verdict"])

    events = json.loads(gzip.decompress((tmp_path / "run/merged/ranks-0-1.json.gz").read_bytes()))["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "gloo:all_reduce"}) == 2


def test_a_url_needs_no_cluster(job, rankscope, tmp_path):
    status = job.status("first")
    rankscope("get", status["url"], without=["KUBECONFIG"])
    assert (tmp_path / f"first-{status['run']['id']}/rank-1.json.gz").is_file()
    assert "has no manifest.json" in rankscope("get", "s3://profiles/nothing", code=1)


def test_the_sessions_secret_serves_a_user_without_keys(job, rankscope, relay, tmp_path):
    job.succeed("own-bucket", destination=job.through(relay))
    rankscope("get", "prof/own-bucket", "-n", job.name, "-o", "run", without=[*KEYS, "AWS_ENDPOINT_URL"])
    assert (tmp_path / "run/report.html").is_file()

    job.kubectl("delete", "secret", "keys")
    complaint = rankscope("get", "own-bucket", "-n", job.name, without=KEYS, code=1)
    assert "Could not read the Secret" in complaint and "AWS_PROFILE" in complaint
    rankscope("get", "own-bucket", "-n", job.name, "-o", "run")


def test_a_run_is_downloaded_from_gcs(job, rankscope, gcs, tmp_path):
    secret = job.secret("google", **{"credentials.json": json.dumps(gcs.key)})
    job.succeed("in-gcs", destination={"url": "gs://profiles", "endpoint": gcs.url, "secretRef": secret})
    rankscope("get", "in-gcs", "-n", job.name, "-o", "run")
    assert (tmp_path / "run/rank-1.json.gz").is_file()


def test_a_session_compares_with_its_own_download(job, rankscope):
    rankscope("get", "first", "-n", job.name, "-o", "run")
    found = json.loads(rankscope("compare", "first", "run", "-n", job.name, "--json"))
    assert found["findings"] == []
    assert found["comparison"]["step"]["beforeUs"] == pytest.approx(found["comparison"]["step"]["afterUs"])


def test_mistakes_get_a_sentence(job, rankscope):
    assert "Did you mean first?" in rankscope("get", "frist", "-n", job.name, code=1)
    assert "elsewhere" in rankscope("get", "first", "--context=elsewhere", code=1)
    job.session("waiting", {"selector": {"matchLabels": {"role": "none"}}})
    assert "is still Pending" in rankscope("get", "waiting", "-n", job.name, code=1)


BRIEF = ("--duration=1", "--warmup=0", "--delay=0")


def test_one_command_names_the_slow_rank_and_opens_the_report(job, rankscope, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    words = ["capture", "job/train", "--duration=3", "--shapes", "--delay=0", "--baseline=first", "--out=run", "--open"]
    done = rankscope.run("-n", job.name, *words, program=("kubectl", "rankscope"), BROWSER=str(browser))

    assert done.returncode == 0, done.stderr
    assert re.search(r"^Verdict: rank 1 \(.*pod train-1-.* in data loading", done.stdout, re.MULTILINE), done.stdout
    assert "Succeeded: Captured 2 ranks from 2 pods." in done.stdout and "Next step:" in done.stdout
    for state in "Capturing", "Captured":
        assert re.search(rf"train-1-\w+.*: {state}$", done.stderr, re.MULTILINE), done.stderr
    assert "Warning" not in done.stderr
    assert (tmp_path / "opened").read_text().strip() == (tmp_path / "run/report.html").as_uri()
    assert b"Input Dims" in gzip.decompress((tmp_path / "run/rank-0.json.gz").read_bytes())
    assert json.loads((tmp_path / "run/bucket/analysis.json").read_text())["comparison"]["baseline"] == "first"


def test_exit_codes_tell_partial_success_from_failure(job, rankscope):
    job.pod("came-first", sleeper(), labels={"role": "bystander"})
    partial = rankscope.run("capture", "-l", "role in (trainer,bystander)", "-n", job.name, *BRIEF, "-o", "json")
    status = json.loads(partial.stdout)["status"]
    assert (partial.returncode, status["phase"], status["ranks"]) == (3, "PartiallySucceeded", 2)

    failed = rankscope.run("capture", "came-first", "-n", job.name)
    assert failed.returncode == 1
    assert failed.stdout.count("rankscope.dev/inject: enabled") == 1
    assert f"rankscope capture pod/came-first -n {job.name} --pyspy" in failed.stdout


def test_ctrl_c_says_what_goes_on_and_the_run_can_be_followed_again(job, rankscope):
    said = rankscope.interrupt("Capturing:", "capture", "job", "train", "-n", job.name, "--name=cut", *BRIEF)
    assert "goes on in the cluster" in said and job.status("cut")["url"] in said
    assert "Succeeded" in rankscope(*said.rpartition("Follow it: rankscope ")[2].split())

    said = rankscope.interrupt("0 found", "capture", "jobset/later", "-n", job.name, "--allow-missing", "--name=early")
    assert "It had not begun" in said and job.status("early")["phase"] == "Pending"
    job.sandbox.kubectl(*said.rpartition("Cancel it: kubectl ")[2].split())
    assert job.kubectl("get", "prof/early", check=False).returncode == 1


def test_a_job_that_ends_before_its_capture_is_not_waited_for(tenant, rankscope):
    template = pod_template(sleeper() | {"command": ["sleep", "4"]})
    tenant.apply(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "short"}, "spec": {"template": template}}
    )
    assert "finished" in rankscope("capture", "job/short", "-n", tenant.name, code=1).splitlines()[-1]
    assert tenant.get("profilesessions")["items"] == []


def test_a_mistake_is_named_at_once_and_creates_nothing(job, rankscope):
    before = job.kubectl("get", "prof", "-o", "name").stdout
    for words, answer in {
        "job/trian": "There is no Job trian in the namespace .* Did you mean job/train",
        "pytorchjob/train": "Did you mean job/train",
        "pod/train-0": "Did you mean pod/train-0-",
        "-l role=traner": "Did you mean -l role=trainer",
        "job/train --baseline=frist": "Did you mean first",
        "job/train --name=first": "already exists",
        "job/train -n defualt": "no namespace defualt. Did you mean -n default",
    }.items():
        assert re.search(answer, rankscope("capture", "-n", job.name, *words.split(), code=1)), words
    assert job.kubectl("get", "prof", "-o", "name").stdout == before


def test_the_api_server_keeps_what_every_flag_sets(job, rankscope):
    for left_out in ("nsys", "ascend"), ("torch", "xla", "ascend"), ("torch", "nsys"):
        flags = [flag for flag in FLAGS if flag.path[1] not in (*left_out, "duration")]
        words = [word for flag in flags for word in sample_words(flag)]
        manifest = rankscope("capture", "job/train", "--dry-run", "-o", "yaml", *words, without=["KUBECONFIG"])
        admitted = job.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifest).stdout
        assert json.loads(admitted)["spec"] == Spec.model_validate(yaml.safe_load(manifest)["spec"]).as_json()


def test_the_shell_completes_commands_flags_workloads_and_runs(job, rankscope):
    def by_kubectl(*words):
        return rankscope("rankscope", *words, program=("kubectl", "__complete")).split()[:-1]

    assert by_kubectl("cap") == ["capture"]
    assert by_kubectl("capture", "--pyspy-r") == ["--pyspy-rate"]
    assert by_kubectl("-n", job.name, "doctor", "j") == ["job/train"]
    assert by_kubectl("get", "-n", job.name, "fi") == ["first"]
    assert by_kubectl("capture", "--context=nowhere", "j") == []

    line = f"rankscope -n {job.name} capture --dry-run j"
    script = (
        f'eval "$(rankscope --show-completion; :)"; COMP_WORDS=({line}); COMP_CWORD=5; _rankscope_completion rankscope'
    )
    assert rankscope(f'{script}; echo "${{COMPREPLY[@]}}"', program=("bash", "-c")) == "job/train\n"


def test_the_built_in_roles_suffice_and_a_reader_secret_stands_in_for_keys(job, rankscope, tmp_path):
    viewer, editor = (["--kubeconfig", job.user(role, tmp_path)] for role in ("view", "edit"))
    no_keys = [*KEYS, "AWS_ENDPOINT_URL"]
    assert "Ask for the role edit" in rankscope("capture", "job/train", *viewer, code=1)
    assert "Verdict: rank 1" in rankscope("capture", "prof/first", *viewer, without=no_keys)
    assert "profilesession.rankscope.dev/" in rankscope("capture", "job/later", "--allow-missing", "--no-wait", *editor)
    assert "pods/ephemeralcontainers" in rankscope("capture", "job/train", "--pyspy", *editor, code=1)
    assert "rankscope-reader" in rankscope("get", "first", *editor, without=KEYS, code=1)

    job.secret("rankscope-reader", labelled=False, **job.read_only_keys())
    rankscope("get", "first", "-o", "run", *editor, without=no_keys)
    assert (tmp_path / "run/rank-1.json.gz").is_file()
    assert "Could not read the Secret" in rankscope("get", "first", *viewer, without=KEYS, code=1)
