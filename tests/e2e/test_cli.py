"""get, analyze and compare, on real runs in the sandbox."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.hta import open_in_hta
from tests.e2e.tenant import QUICK, Tenant

KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@pytest.fixture(scope="module")
def job(cluster):
    """A namespace whose job has a slow loader on rank 1, and the finished ProfileSession `first`."""
    tenant = Tenant(cluster)
    tenant.await_training(*tenant.job("train", pods=2, ranks=1, env={"SLOW_RANK": "1"}))
    tenant.succeed("first", window=QUICK | {"duration": "3s"})
    yield tenant
    tenant.close()


@pytest.fixture
def rankscope(cluster, tmp_path):
    def run(*args, without=(), code=0):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **cluster.env}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        env = {name: value for name, value in env.items() if name not in without}
        command = [Path(sys.executable).with_name("rankscope"), *args]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        assert result.returncode == code and "Traceback" not in result.stderr, result.stderr
        return result.stderr if code else result.stdout

    return run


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
