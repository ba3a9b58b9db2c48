"""Fresh keys, certificates and tokens for one sandbox."""

import base64
import ipaddress
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from rankscope_sandbox.directory import Layout, write_atomically
from rankscope_sandbox.network import LOOPBACK, Network

_CA_NAME = "rankscope-sandbox-ca"


@dataclass(frozen=True)
class Credentials:
    admin_token: str = field(default_factory=lambda: secrets.token_hex(24))
    access_key: str = field(default_factory=lambda: secrets.token_hex(10))
    secret_key: str = field(default_factory=lambda: secrets.token_hex(20))


def write_credentials(layout: Layout, network: Network, credentials: Credentials) -> None:
    ca_key, server_key, account_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    ca = _certificate(_CA_NAME, ca_key, ca_key, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)
    # One certificate serves etcd and the API server, and is the API server's proof to etcd.
    server = _certificate(
        "rankscope-sandbox",
        server_key,
        ca_key,
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    )
    files = {
        "ca.crt": ca,
        "server.crt": server,
        "server.key": _pem(server_key),
        "accounts.key": _pem(account_key),
        "tokens.csv": f"{credentials.admin_token},admin,admin,system:masters\n".encode(),
    }
    for name, content in files.items():
        write_atomically(layout.pki(name), content)
    cluster = {"server": network.api_url, "certificate-authority-data": base64.b64encode(ca).decode()}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": credentials.admin_token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin", "namespace": "default"}}],
        "current-context": "sandbox",
    }
    write_atomically(layout.kubeconfig, yaml.safe_dump(kubeconfig).encode())


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
) -> bytes:
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={_CA_NAME}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
