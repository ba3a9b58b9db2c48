from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from rankscope_operator.tls.certificates import renewed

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
