"""The bucket fails, or the keys are wrong."""

import json

from rankscope.storage import Access, Location, open_store
from tests.e2e import faults
from tests.e2e.faults import WINDOW
from tests.e2e.relay import is_upload, times
from tests.e2e.tenant import condition, impostor, outcomes
from tests.waiting import eventually


def unfinished_uploads(tenant, relay):
    keys = {path.partition("?")[0].removeprefix("/profiles/") for _, path, _, _ in relay.seen if "uploadId" in path}
    assert keys
    return [key for key in keys if tenant.s3.list_multipart_uploads(Bucket="profiles", Prefix=key).get("Uploads")]


def test_wrong_keys_fail_before_any_trainer_is_disturbed(solo):
    keys = solo.secret("wrong", AWS_ACCESS_KEY_ID="nobody", AWS_SECRET_ACCESS_KEY="nothing")
    asked = solo.sandbox.logs(solo.name, "solo", "rankscope").count("begins")
    status = solo.capture("wrong", destination={"url": "s3://profiles", "secretRef": keys})

    stalled = condition(status, "Stalled")
    assert (stalled["reason"], outcomes(status)) == ("StorageFailed", {"solo": "NotStarted"})
    assert "403 InvalidAccessKeyId" in stalled["message"]
    assert solo.sandbox.logs(solo.name, "solo", "rankscope").count("begins") == asked


def test_a_bucket_that_refuses_signed_urls_fails_before_any_trainer_is_disturbed(solo, relay):
    relay.fault = lambda request: 403 if "X-Amz-Signature" in request.path else None
    asked = solo.sandbox.logs(solo.name, "solo", "rankscope").count("begins")
    for name, is_check in ("unsigned", None), ("unsigned-check", True):
        status = solo.capture(name, destination=solo.through(relay), checkOnly=is_check)
        assert "through a signed URL, as pods do: the service answered 403" in condition(status, "Stalled")["message"]
    assert solo.sandbox.logs(solo.name, "solo", "rankscope").count("begins") == asked


def test_the_bucket_is_away_before_the_run_and_in_the_window(solo):
    with faults.away(solo.sandbox, "minio"):
        solo.session("away", window=WINDOW)
        solo.await_status("away", lambda s: s.get("phase") and condition(s, "Ready")["reason"] == "WaitingForStorage")
    faults.await_window(solo, "away")
    with faults.away(solo.sandbox, "minio"):
        status = solo.await_status("away", lambda s: condition(s, "Ready")["reason"] == "WaitingForStorage")
        assert status["phase"] == "Uploading"
        assert f"reach the bucket at {solo.sandbox.env['AWS_ENDPOINT_URL']}" in condition(status, "Ready")["message"]

    status = solo.await_end("away")
    assert (status["phase"], list(solo.traces(status))) == ("Succeeded", [0])
    solo.assert_unharmed("solo")


def test_the_bucket_answers_500_and_cuts_a_part(tenant, relay):
    errors = times(3, 500)
    cuts = times(2, "cut", lambda request: "partNumber=2" in request.path)
    relay.fault = lambda request: errors(request) or cuts(request)
    tenant.pod("large", impostor("big", 160))

    status = tenant.succeed("rough", destination=tenant.through(relay))
    assert list(tenant.traces(status)) == [0]
    assert relay.faults() == [500, 500, 500, "cut", "cut"]
    assert unfinished_uploads(tenant, relay) == []


def test_an_upload_that_never_works_is_named_aborted_and_kept_and_no_secret_leaks(tenant, relay):
    relay.fault = lambda request: "cut" if is_upload(request) and "partNumber=1" not in request.path else None
    tenant.pod("large", impostor("big", 80))

    tenant.session("hopeless", destination=tenant.through(relay))
    failing = tenant.await_status(
        "hopeless", lambda s: s.get("phase") and "are failing" in condition(s, "Ready")["message"]
    )
    assert f"large: cannot reach the bucket at {relay.url}" in condition(failing, "Ready")["message"]
    assert failing["results"][0]["message"].startswith("Its uploads are failing")
    status = tenant.await_end("hopeless")
    assert (status["phase"], outcomes(status)) == ("Failed", {"large": "UploadFailed"})
    (kept,) = tenant.sandbox.volume(tenant.name, "large", "rankscope-c0").glob("*.json")
    assert kept.name in status["results"][0]["message"]
    assert unfinished_uploads(tenant, relay) == []

    eventually(lambda: len(tenant.events("hopeless")) >= 3)
    everything = "".join(
        [
            json.dumps([status, [event.message for event in tenant.events("hopeless")], tenant.get("pods")]),
            *(tenant.read(status["url"], key).decode() for key in tenant.keys(status["url"])),
            tenant.sandbox.logs(tenant.name, "large", "rankscope"),
            faults.operator_logs(tenant.sandbox),
        ]
    )
    token = (tenant.sandbox.volume(tenant.name, "large", "rankscope-token") / "token").read_text()
    env = tenant.sandbox.env
    for secret in (env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], "X-Amz-Signature", token[-40:]):
        assert secret not in everything


def test_a_run_to_gcs(solo, gcs):
    keys = solo.secret("google", **{"credentials.json": json.dumps(gcs.key)})
    status = solo.succeed("gcs", destination={"url": "gs://profiles/team", "endpoint": gcs.url, "secretRef": keys})

    run = Location.parse(status["url"])
    assert run.url.startswith(f"gs://profiles/team/{solo.name}/gcs/")
    store = open_store(run, Access(endpoint=gcs.url, google_key=json.dumps(gcs.key)))
    artifacts = json.loads(store.get(run.key("manifest.json")))["artifacts"]
    assert artifacts
    assert all(len(store.get(run.key(item["path"]))) == item["bytes"] for item in artifacts)
    assert gcs.faults() == []
