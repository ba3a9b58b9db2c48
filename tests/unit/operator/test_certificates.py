import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from rankscope_operator.tls.certificates import chain, renewed, rotated, token_secret, trusted

NOW = datetime(2027, 1, 1, tzinfo=UTC)
LIFETIME = timedelta(days=90)
FIRST = renewed({}, ["hub.system.svc"], LIFETIME, NOW)


def test_a_fit_bundle_stays():
    assert renewed(FIRST, ["hub.system.svc"], LIFETIME, NOW + timedelta(days=59)) == FIRST


@pytest.mark.parametrize(
    ("damage", "host", "days"),
    [
        ({}, "hub.system.svc", 61),
        ({}, "hub.system.svc", 4000),
        ({}, "new.system.svc", 0),
        ({"tls.key": b"x"}, "hub.system.svc", 0),
    ],
)
def test_what_is_renewed_is_trusted_by_a_sidecar_that_has_the_first_ca(damage, host, days):
    now = NOW + timedelta(days=days)
    bundle = renewed(FIRST | damage, [host], LIFETIME, now)

    assert bundle["tls.crt"] != FIRST["tls.crt"]
    policy = PolicyBuilder().store(Store([x509.load_pem_x509_certificate(FIRST["ca.crt"])])).time(now)
    assert policy.build_server_verifier(x509.DNSName(host)).verify(
        x509.load_pem_x509_certificate(bundle["tls.crt"]), []
    )


def verifies(ca, bundle, folder):
    """A handshake, as a sidecar makes it."""
    (folder / "chain.pem").write_bytes(chain(bundle))
    serving, up, down = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.MemoryBIO(), ssl.MemoryBIO()
    serving.load_cert_chain(folder / "chain.pem")
    trusting = ssl.create_default_context(cadata=ca.decode())
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    client, server = trusting.wrap_bio(down, up, server_hostname="hub"), serving.wrap_bio(up, down, server_side=True)
    for side in (client, server):
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    with contextlib.suppress(ssl.SSLCertVerificationError):
        client.do_handshake()
        return True
    return False


def test_every_pod_and_the_api_server_trust_each_step_of_two_rotations(tmp_path):
    now, settle = datetime.now(UTC) - timedelta(minutes=30), timedelta(seconds=30)
    steps = [renewed({}, ["hub"], LIFETIME, now)]
    for request in ("1", "2"):
        for _ in range(12):
            now += settle / 3
            steps.append(renewed(rotated(steps[-1], request, settle, now), ["hub"], LIFETIME, now))
        assert steps[-1]["rotation"] == request.encode() and trusted(steps[-1]) == steps[-1]["ca.crt"]

    assert len({step["ca.crt"] for step in steps}) == 3 and len(set(map(token_secret, steps))) == 1
    for at, step in enumerate(steps):
        assert all(verifies(step["ca.crt"], later, tmp_path) for later in steps[at:])
        assert all(other["ca.crt"] in trusted(step) for other in steps[max(at - 2, 0) : at + 3])
    assert not verifies(steps[-1]["ca.crt"], steps[0], tmp_path)


def test_a_request_that_comes_during_a_rotation_gets_one_of_its_own():
    steps = [FIRST]
    for minute, request in enumerate("12222222"):
        now = NOW + timedelta(minutes=minute)
        steps.append(renewed(rotated(steps[-1], request, timedelta(seconds=30), now), ["hub"], LIFETIME, now))
    assert list(dict.fromkeys(step.get("rotation") for step in steps)) == [None, b"1", b"2"]
    assert len({step["ca.crt"] for step in steps}) == 3
