"""The sidecar's uploader and the controller's signer together, against real MinIO and the GCS emulator."""

import asyncio
import base64
import hashlib
import json
import os
import random
import ssl
import subprocess
import urllib.request
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import aiohttp
import boto3
import pytest

from rankscope.records.protocol import PART_BYTES, Grant, Plan
from rankscope.storage import Access, Location, S3Keys, open_store
from rankscope.storage.store import NoSuchObject, StorageRefused, StorageUnavailable, VersionChanged
from rankscope_operator.storage.signer import Signer
from rankscope_operator.tls.certificates import renewed
from rankscope_sandbox.tools import ensure_tools
from rankscope_sidecar.channel import ControllerAway
from rankscope_sidecar.upload import Transfer, Uploader, UploadError, multipart, renewal
from tests.e2e.relay import Relay, times
from tests.ports import free_port
from tests.waiting import eventually

KEYS = S3Keys("tester", uuid.uuid4().hex)
REGION = "eu-west-3"
DATA = random.Random(0).randbytes(2 * PART_BYTES + 1000)
SIZES = [0, 1000, PART_BYTES, len(DATA)]


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("minio"), f"http://127.0.0.1:{free_port()}"
    (folder / "profiles").mkdir()
    env = {
        "HOME": str(tmp_path_factory.mktemp("home")),
        "MINIO_ROOT_USER": KEYS.access_key_id,
        "MINIO_ROOT_PASSWORD": KEYS.secret_access_key,
        "MINIO_KMS_SECRET_KEY": "test-key:" + base64.b64encode(os.urandom(32)).decode(),
        "MINIO_SITE_REGION": REGION,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [ensure_tools() / "minio", "server", folder, f"--address={url.removeprefix('http://')}"]

    def is_ready():
        try:
            return urllib.request.urlopen(f"{url}/minio/health/cluster", timeout=5).status == 200
        except OSError:
            return False

    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(is_ready, "MinIO")
            yield Access(endpoint=url, region=REGION, s3_keys=KEYS)
        finally:
            server.kill()


def client(service, access):
    keys = {"aws_access_key_id": KEYS.access_key_id, "aws_secret_access_key": KEYS.secret_access_key}
    return boto3.session.Session().client(service, endpoint_url=access.endpoint, region_name=REGION, **keys)


def round_trip(scheme, access, size=1000, controller=True, grants=None):
    """Upload as a sidecar does, check what the bucket then holds, and give its key."""
    folder, data = Location(scheme, "profiles", uuid.uuid4().hex), DATA[:size]
    store = open_store(folder, access)
    signer = Signer(store, folder)

    async def ask(request, seconds):
        if not controller:
            raise ControllerAway
        return await signer.answer("pod", request)

    async def upload():
        first = grants or {"file": signer.grants([("pod", "first"), ("pod", "file")])[1]}
        plan = Plan("run", 0, 0, 0, {}, grants=first, storage_ca=access.ca, upload_timeout=10)
        async with aiohttp.ClientSession() as http:
            uploader = Uploader(Transfer(http, plan, ask, asyncio.Event()))
            return await uploader.send("file", lambda: (data[at : at + 700_000] for at in range(0, size, 700_000)))

    assert asyncio.run(upload()) == (size, hashlib.sha256(data).hexdigest())
    key = folder.key("pods/pod/file")
    assert store.sizes(folder.key()) == {key: size}
    assert hashlib.sha256(store.get(key)).digest() == hashlib.sha256(data).digest()
    return key


@pytest.mark.parametrize("size", SIZES)
def test_s3_with_static_keys(minio, size):
    round_trip("s3", minio, size)


def test_s3_with_no_controller(minio, monkeypatch):
    monkeypatch.setattr(multipart, "CONTROLLER_TIMEOUT_SECONDS", 0)
    round_trip("s3", minio, len(DATA), controller=False)


def test_s3_with_the_default_chain(minio, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEYS.access_key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEYS.secret_access_key)
    round_trip("s3", replace(minio, s3_keys=None))


def test_s3_with_a_session_token(minio):
    role = client("sts", minio).assume_role(RoleArn="arn:aws:iam::000000000000:role/any", RoleSessionName="test")
    keys = S3Keys(*(role["Credentials"][field] for field in ("AccessKeyId", "SecretAccessKey", "SessionToken")))
    round_trip("s3", replace(minio, s3_keys=keys), len(DATA))
    with pytest.raises(StorageRefused):
        open_store(Location("s3", "profiles"), replace(minio, s3_keys=replace(keys, session_token=None))).sizes("")


@pytest.mark.parametrize("size", [1000, len(DATA)])
@pytest.mark.parametrize(("kind", "key_id"), [("AES256", None), ("aws:kms", "test-key")])
def test_s3_with_server_side_encryption(minio, kind, key_id, size):
    key = round_trip("s3", replace(minio, server_side_encryption=kind, kms_key_id=key_id), size)
    assert client("s3", minio).head_object(Bucket="profiles", Key=key)["ServerSideEncryption"] == kind


def test_s3_with_a_private_ca_by_path_and_with_no_checksum_headers(minio, tmp_path):
    bundle = renewed({}, ["localhost"], timedelta(days=1), datetime.now(UTC))
    (tmp_path / "chain.pem").write_bytes(bundle["tls.crt"] + bundle["tls.key"])
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "chain.pem")
    with Relay(minio.endpoint, tls) as relay:
        access = replace(minio, endpoint=relay.url, ca=bundle["ca.crt"].decode())
        round_trip("s3", access, len(DATA))
        open_store(Location("s3", "profiles"), access).put("plan.json", b"{}", "application/json")
        assert all(path.startswith("/profiles") for _, path, _, _ in relay.seen)
        assert "checksum" not in json.dumps(relay.seen).lower()
        with pytest.raises(StorageRefused, match="CERTIFICATE_VERIFY_FAILED"):
            open_store(Location("s3", "profiles"), replace(access, ca=None)).get("plan.json")


def test_a_grant_that_has_expired_is_renewed_and_one_is_good_for_its_key_alone(minio):
    store = open_store(Location("s3", "profiles"), minio)
    borrowed = Grant(store.grant("pods/other/file").url.replace("pods/other", "pods/victim"))
    round_trip("s3", minio, grants={"file": borrowed})
    assert store.sizes("pods/") == {}


@pytest.mark.parametrize("region", [None, "us-east-1", "ap-south-1"])
@pytest.mark.parametrize("size", [1000, len(DATA)])
def test_s3_with_a_missing_or_wrong_region(minio, region, size):
    round_trip("s3", replace(minio, region=region), size)
    store = open_store(Location("s3", "profiles"), replace(minio, region=region))
    store.put_by_grant(key := uuid.uuid4().hex, b"{}", "application/json")
    assert store.get(key) == b"{}"


def test_grants_are_fetched_early_and_renewed_so_that_no_controller_is_needed_later(minio, monkeypatch):
    monkeypatch.setattr(renewal, "RENEW_SECONDS", 0.01)
    folder = Location("s3", "profiles", uuid.uuid4().hex)
    signer, signed, names = Signer(open_store(folder, minio), folder), [], ("late", "old", "older")
    plan = Plan(
        "run",
        0,
        0,
        0,
        {},
        grants=dict.fromkeys(["old", "older"], Grant(f"{minio.endpoint}/profiles/dead")),
        unsigned=["late"],
        upload_timeout=0,
    )

    async def ask(request, seconds):
        if len(signed) == 2:  # one request renews all
            raise ControllerAway
        answer = await signer.answer("pod", request)
        signed.append(request.name)
        return answer

    async def upload():
        async with aiohttp.ClientSession() as http, asyncio.timeout(60):
            transfer = Transfer(http, plan, ask, asyncio.Event())
            keeping = asyncio.create_task(renewal.keep_grants(transfer, plan, 0))
            while len(signed) < 2:
                await asyncio.sleep(0.01)
            for name in names:
                await Uploader(transfer).send(name, lambda: [b"trace"])
            keeping.cancel()

    asyncio.run(upload())
    assert signer.store.sizes(folder.key()) == {folder.key(f"pods/pod/{name}"): 5 for name in names}


DIALECTS = {
    "MinIO": lambda request: None,
    "no conditions": lambda request: 501 if {"If-Match", "If-None-Match"} & set(request.headers) else None,
    "Ceph and Spaces": lambda request: 412 if '"' in request.headers.get("If-Match", "") else None,
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_s3_writes_only_over_the_version_that_was_read(minio, dialect):
    with Relay(minio.endpoint) as relay:
        relay.fault = DIALECTS[dialect]
        store, key = open_store(Location("s3", "profiles"), replace(minio, endpoint=relay.url)), uuid.uuid4().hex
        assert store.version(key) is None
        first = store.put_over(None, key, b"first", "text/plain")
        assert first == store.version(key)
        assert store.put_over(first, key, b"second", "text/plain") == store.version(key)
        for stale in (None, first):
            with pytest.raises(VersionChanged):
                store.put_over(stale, key, b"late", "text/plain")
        assert store.get(key) == b"second"
        assert relay.faults().count(412) <= 1
        relay.fault = lambda request: (404, "NoSuchKey")  # Amazon's answer once the object is deleted
        with pytest.raises(VersionChanged):
            store.put_over(first, key, b"late", "text/plain")


def test_gcs_writes_only_over_the_generation_that_was_read(gcs):
    """The emulator ignores preconditions, so the relay answers as Google documents."""
    store, key = open_store(Location("gs", "profiles"), with_key(gcs)), uuid.uuid4().hex
    assert store.version(key) is None
    generation = store.put_over(None, key, b"first", "text/plain")
    assert generation == store.version(key)
    gcs.strike(lambda request: 412 if request.command == "POST" and f"Match={generation}" not in request.path else None)
    store.put_over(generation, key, b"second", "text/plain")
    with pytest.raises(VersionChanged):
        store.put_over(None, key, b"late", "text/plain")
    assert "ifGenerationMatch=0" in gcs.seen[-1][1] and store.get(key) == b"second"


def test_s3_errors_say_whether_to_wait(minio):
    def get(bucket="profiles", **changes):
        open_store(Location("s3", bucket), replace(minio, **changes)).get("absent")

    with pytest.raises(NoSuchObject):
        get()
    with pytest.raises(StorageRefused, match="NoSuchBucket"):
        get("no-such-bucket")
    with pytest.raises(StorageRefused, match="no PEM"):
        get(ca="not a certificate")
    with pytest.raises(StorageUnavailable):
        get(endpoint=f"http://127.0.0.1:{free_port()}")


def with_key(gcs, **changes):
    return Access(endpoint=gcs.url, google_key=json.dumps(gcs.key | changes))


@pytest.mark.parametrize("size", SIZES)
def test_gcs_with_a_key_and_no_controller(gcs, size):
    round_trip("gs", with_key(gcs), size, controller=False)
    assert gcs.faults() == []


def test_gcs_with_the_default_chain(gcs, tmp_path, monkeypatch):
    """The chain that finds Workload Identity on GKE."""
    (tmp_path / "key.json").write_text(json.dumps(gcs.key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    round_trip("gs", Access(endpoint=gcs.url))


def keep_half(headers, body):
    """Google may store only a part of a chunk, and says so in its Range."""
    start = int(headers["Content-Range"].split()[1].split("-")[0])
    headers |= {"Content-Range": f"bytes {start}-{start + len(body) // 2 - 1}/*", "Content-Length": str(len(body) // 2)}
    return body[: len(body) // 2]


@pytest.mark.parametrize(("fault", "sessions"), [(503, 1), (429, 1), ("cut", 1), (keep_half, 1), (410, 2)])
def test_gcs_resumes_where_the_service_says(gcs, fault, sessions):
    gcs.strike(times(1, fault, lambda request: f"bytes {PART_BYTES}-" in request.headers.get("Content-Range", "")))
    round_trip("gs", with_key(gcs), len(DATA))
    assert gcs.faults() == [fault]
    assert sum(headers.get("Content-Range", "").startswith("bytes 0-") for _, _, headers, _ in gcs.seen) == sessions


def test_gcs_errors_say_whether_to_wait_and_hold_no_secret(gcs):
    location = Location("gs", "profiles")
    with pytest.raises(NoSuchObject):
        open_store(location, with_key(gcs)).get("absent")
    with pytest.raises(StorageRefused, match="private_key") as refused:
        open_store(location, with_key(gcs, private_key="very secret"))
    assert "very secret" not in str(refused.value)
    for status, kind in ((403, StorageRefused), (503, StorageUnavailable)):
        gcs.fault = lambda request: status  # noqa: B023
        for call in (lambda store: store.put("plan.json", b"{}", "application/json"), lambda store: store.grant("a")):
            with pytest.raises(kind, match=str(status)):
                call(open_store(location, with_key(gcs)))
    gcs.strike(lambda request: 403 if "upload_id" in request.path else None)
    with pytest.raises(UploadError, match="403"):
        round_trip("gs", with_key(gcs))
