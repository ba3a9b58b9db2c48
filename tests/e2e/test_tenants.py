"""What one namespace, or one pod, cannot do to another. The test speaks to the controller as a pod's sidecar would."""

import asyncio
import base64
import contextlib
import json
import ssl

import aiohttp
import pytest

from rankscope.records import protocol
from rankscope.records.protocol import CollectorResult, Ping, Plan, PodReport, Pong, Probe, Process, Sign, State, Upload
from tests.e2e import faults
from tests.e2e.tenant import SYSTEM, condition, outcomes, sleeper
from tests.waiting import eventually


def token_of(tenant, pod=None, audience="rankscope.dev"):
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"] if pod else []
    return tenant.kubectl("create", "token", "default", f"--audience={audience}", *bound).stdout.strip()


def parked_pod(tenant, name):
    """Injected, but never started, so that the test can be its sidecar."""
    tenant.pod(name, sleeper(), nodeSelector={"never": "scheduled"})
    return token_of(tenant, name)


@contextlib.asynccontextmanager
async def connect_as(sandbox, token, version="1"):
    def get(*what):
        return json.loads(sandbox.kubectl("get", "-n", SYSTEM, *what, "-o=json").stdout)

    controller = faults.active_pod(sandbox)
    variables = {item["name"]: item.get("value") for item in controller["spec"]["containers"][0]["env"]}
    settings = json.loads(variables["RANKSCOPE_SETTINGS"])
    ca = base64.b64decode(get("secret", settings["tlsSecret"])["data"]["ca.crt"]).decode()
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(
            f"wss://{controller['status']['podIP']}:8443/agent",
            ssl=ssl.create_default_context(cadata=ca),
            server_hostname=f"{settings['hubService']}.{SYSTEM}.svc",
            headers={"Authorization": f"Bearer {token}", protocol.VERSION_HEADER: version},
        ) as socket,
    ):
        yield socket


async def receive(socket, kind):
    async with asyncio.timeout(60):  # aiohttp's own timeout starts again at each heartbeat
        while True:
            message = protocol.decode_from_controller(await socket.receive_bytes())
            if isinstance(message, kind):
                return message
            if isinstance(message, Probe):
                await socket.send_bytes(protocol.encode(State([Process("main", 1)], trainer_age=100)))


def test_only_a_live_pod_s_token_of_our_audience_is_let_in(tenant):
    good, stale = parked_pod(tenant, "alive"), parked_pod(tenant, "gone")
    tenant.kubectl("delete", "pod", "gone")
    head, claims, signature = good.split(".")
    edited = base64.urlsafe_b64decode(claims + "==").replace(b'"alive"', b'"other"')
    forged = f"{head}.{base64.urlsafe_b64encode(edited).decode().rstrip('=')}.{signature}"

    async def answer(token, version="1"):
        try:
            async with connect_as(tenant.sandbox, token, version):
                return 101
        except aiohttp.WSServerHandshakeError as error:
            return error.status

    refused = ["", "junk", forged, stale, token_of(tenant), token_of(tenant, "alive", audience="other")]
    assert [asyncio.run(answer(token)) for token in refused] == [401] * len(refused)
    assert [asyncio.run(answer(good, version)) for version in ("1", "7", "0", "x")] == [101, 101, 426, 426]


def test_a_waiting_session_finds_a_sidecar_whose_pod_s_status_lags(tenant):
    token = parked_pod(tenant, "late")
    tenant.session("run", {"selector": {"matchLabels": {"role": "trainer"}}})
    tenant.await_status("run", lambda status: "1 found, 0 ready" in str(status.get("conditions")))

    async def converse():
        async with connect_as(tenant.sandbox, token) as socket:
            for _ in range(2):
                await receive(socket, Probe)  # and it is too busy to answer
            return await receive(socket, Plan)

    assert list(asyncio.run(converse()).collectors) == ["torch"]


def test_a_pod_reports_only_for_itself_and_writes_only_below_its_own_folder(tenants):
    tenant, neighbour = tenants(), tenants()
    tokens = [parked_pod(tenant, "liar"), parked_pod(tenant, "victim"), parked_pod(neighbour, "victim")]
    tenant.session("run", {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 2})

    async def converse():
        async with contextlib.AsyncExitStack() as stack:
            liar, victim, namesake = [
                await stack.enter_async_context(connect_as(tenant.sandbox, token)) for token in tokens
            ]
            plan, _ = await asyncio.gather(receive(liar, Plan), receive(victim, Plan))
            assert all(f"/{tenant.name}/run/{plan.run}/pods/liar/" in grant.url for grant in plan.grants.values())

            async def sign(socket, name):
                await socket.send_bytes(protocol.encode(Sign(1, plan.run, name)))
                return (await receive(socket, protocol.Answer)).grant

            for name in ("../victim/report.json", "../../manifest.json", "/etc/x", "a/../../x"):
                assert await sign(liar, name) is None
            assert await sign(namesake, "report.json") is None
            async with aiohttp.ClientSession() as http:
                url = (await sign(liar, "file")).url.replace("/pods/liar/", "/pods/victim/")
                assert (await http.put(url, data=b"x")).status == 403

            claims = [Upload(name, "torch", 1, "0" * 64) for name in ("../victim/file", "never-uploaded")]
            lie = json.loads(protocol.encode(PodReport(plan.run, [CollectorResult("torch")], claims))) | {
                "pod": "victim"
            }
            for socket in (namesake, liar):
                await socket.send_bytes(json.dumps(lie).encode())
            await asyncio.to_thread(tenant.await_status, "run", lambda status: outcomes(status).get("liar"))
            assert outcomes(tenant.status("run"))["victim"] is None
            busy = CollectorResult("torch", [protocol.Problem("Busy")])
            await victim.send_bytes(protocol.encode(PodReport(plan.run, [busy])))

    asyncio.run(converse())
    status = tenant.await_end("run")
    assert outcomes(status) == {"liar": "UploadFailed", "victim": "Busy"}
    assert tenant.manifest(status)["artifacts"] == []


@pytest.mark.parametrize(
    "frames",
    [[b" " * (protocol.MAX_MESSAGE_BYTES + 1)], [protocol.encode(Ping(0))] * 5000, [b'{"type": "Ping", "sent": []}']],
    ids=["too large", "too many", "malformed"],
)
def test_a_connection_that_breaks_a_limit_is_closed_and_others_go_on(tenant, frames):
    tokens = parked_pod(tenant, "loud"), parked_pod(tenant, "quiet")

    async def converse():
        async with connect_as(tenant.sandbox, tokens[0]) as loud, connect_as(tenant.sandbox, tokens[1]) as quiet:
            answers = 0
            with contextlib.suppress(ConnectionError):
                for frame in frames:
                    await loud.send_bytes(frame)
            async with asyncio.timeout(30):
                async for frame in loud:
                    answers += frame.type is aiohttp.WSMsgType.BINARY
            assert answers < len(frames)
            await quiet.send_bytes(protocol.encode(Ping(7)))
            assert (await receive(quiet, Pong)).sent == 7

    asyncio.run(converse())


def test_a_namespace_cannot_borrow_keys_an_identity_or_a_network_position(tenants, relay):
    tenant, neighbour = tenants(), tenants()
    neighbour.secret("theirs")
    keys = tenant.secret()
    unlisted = relay.url.replace("127.0.0.1", "localhost")
    requested = {
        "their-secret": ({"url": "s3://profiles", "secretRef": {"name": "theirs"}}, f"no Secret {tenant.name}/theirs"),
        "our-secret": ({"url": "s3://profiles", "secretRef": {"name": "rankscope-storage"}}, "no Secret"),
        "unlabelled": ({"url": "s3://profiles", "secretRef": tenant.secret("plain", False)}, "rankscope.dev/storage"),
        "no-keys": ({"url": "s3://elsewhere", "secretRef": tenant.secret("empty", other="x")}, "AWS_ACCESS_KEY_ID"),
        "other-bucket": ({"url": "s3://elsewhere"}, "secretRef"),
        "their-folder": ({"url": f"s3://profiles/{neighbour.name}"}, "secretRef"),
        "our-keys-elsewhere": ({"url": "s3://profiles", "endpoint": relay.url}, "secretRef"),
        "unlisted": ({"url": "s3://profiles", "endpoint": unlisted, "secretRef": keys}, "allowedEndpoints"),
    }
    for name, (destination, _) in requested.items():
        tenant.session(name, destination=destination)

    for name, (_, words) in requested.items():
        stalled = condition(tenant.await_end(name), "Stalled")
        assert (name, stalled["reason"]) == (name, "DestinationRefused")
        assert words in stalled["message"]
    assert relay.seen == []


def test_a_sidecar_dials_with_the_token_that_its_pod_has_now(tenant):
    tenant.pod("renewed", sleeper())
    path = tenant.sandbox.volume(tenant.name, "renewed", "rankscope-token") / "token"

    def log():
        return tenant.sandbox.logs(tenant.name, "renewed", "rankscope")

    eventually(lambda: "Connected" in log())
    fresh = token_of(tenant, "renewed")
    path.write_text("expired")

    async def displace():
        async with connect_as(tenant.sandbox, fresh):
            await asyncio.to_thread(eventually, lambda: "refused the pod's token" in log())

    asyncio.run(displace())
    path.write_text(fresh)
    eventually(lambda: log().count("Connected") == 2)
    assert log().count("Rankscope sidecar") == 1
