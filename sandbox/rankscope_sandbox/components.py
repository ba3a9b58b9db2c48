"""The command line of each long-running part of the sandbox, and how to tell that it is ready."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from rankscope_sandbox.credentials import Credentials
from rankscope_sandbox.directory import Layout
from rankscope_sandbox.network import LOOPBACK, Network

REGION = "us-east-1"
# Endpoints refuse loopback addresses, so the node routes Services itself; and its Nodes send no heartbeats.
_CONTROLLERS = "*,-endpoint,-endpointslice,-endpointslicemirroring,-nodelifecycle,-nodeipam"


@dataclass(frozen=True)
class Component:
    argv: list[str]
    ready_url: str
    env: dict[str, str] = field(default_factory=dict)
    grace: float = 0


def components(
    tools: Path, layout: Layout, network: Network, credentials: Credentials, *, isolated: bool
) -> dict[str, Component]:
    """In the order in which they start."""
    ca, cert, key, accounts = (layout.pki(name) for name in ("ca.crt", "server.crt", "server.key", "accounts.key"))
    etcd_url, peer_url = (f"https://{LOOPBACK}:{port}" for port in (network.etcd_port, network.etcd_peer_port))
    etcd = [
        str(tools / "etcd"),
        f"--data-dir={layout.state('etcd')}",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
        *(
            f"--{side}{flag}"
            for side in ("", "peer-")
            for flag in (f"cert-file={cert}", f"key-file={key}", f"trusted-ca-file={ca}", "client-cert-auth")
        ),
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--unsafe-no-fsync",
    ]
    minio = [str(tools / "minio"), "server", str(layout.state("minio")), f"--address={LOOPBACK}:{network.minio_port}"]
    minio_env = {
        "MINIO_ROOT_USER": credentials.access_key,
        "MINIO_ROOT_PASSWORD": credentials.secret_key,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_CI_CD": "on",  # or it sets gigabytes aside for buffers
    }
    api_server = [
        str(tools / "kube-apiserver"),
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={network.api_port}",
        f"--tls-cert-file={cert}",
        f"--tls-private-key-file={key}",
        f"--etcd-servers={etcd_url}",
        f"--etcd-cafile={ca}",
        f"--etcd-certfile={cert}",
        f"--etcd-keyfile={key}",
        f"--token-auth-file={layout.pki('tokens.csv')}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        f"--service-account-key-file={accounts}",
        f"--service-account-signing-key-file={accounts}",
        f"--service-cluster-ip-range={network.service_range}",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=TaintNodesByCondition",
        "--allow-privileged",
    ]
    controller_manager = [
        str(tools / "kube-controller-manager"),
        f"--kubeconfig={layout.kubeconfig}",
        f"--root-ca-file={ca}",
        f"--service-account-private-key-file={accounts}",
        f"--controllers={_CONTROLLERS}",
        f"--flex-volume-plugin-dir={layout.state('flex-volumes')}",
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]
    node = [sys.executable, "-P", "-m", "rankscope_sandbox.node", str(layout.root), network.pod_range]
    if isolated:
        node.append(f"--bubblewrap={tools / 'bwrap'}")
    core = f"{network.api_url}/api/v1"
    return {
        "etcd": Component(etcd, f"{etcd_url}/health"),
        "minio": Component(minio, f"{network.minio_url}/minio/health/cluster", minio_env),
        "kube-apiserver": Component(api_server, f"{network.api_url}/readyz"),
        "kube-controller-manager": Component(controller_manager, f"{core}/namespaces/default/serviceaccounts/default"),
        "node": Component(node, f"{core}/nodes/node-0", grace=10),
    }
