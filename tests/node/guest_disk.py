"""The guest's disk: Debian with containerd and a kubelet, and the credentials of a new cluster."""

import base64
import json
import secrets
import shutil
from pathlib import Path

from tests.node.cluster import STATE, TORCH, succeed
from tests.node.images import PAUSE, debian

OUTSIDE, INSIDE, PODS, SERVICES = "10.77.0.1", "10.77.0.2", "10.77.1.0/24", "10.77.2.0/24"  # guest-init repeats them
_PACKAGES = [
    *("linux-image-cloud-amd64", "zstd", "kmod", "iproute2", "iptables", "conntrack", "procps", "socat", "curl"),
    *("catatonit", "containerd", "runc", "containernetworking-plugins"),
]
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "clusterDNS": [OUTSIDE],
    "clusterDomain": "cluster.local",
    "runtimeRequestTimeout": "10m",
    "volumeStatsAggPeriod": "20s",
}
_CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}}
"""
_ADDRESSES = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "10.77.0.0/16"}]}
_BRIDGE = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": _ADDRESSES}


def system(node_programs):
    root = debian("guest", _PACKAGES)
    for name in "kubelet", "kube-proxy":
        shutil.copy(node_programs / name, root / "usr/local/bin")
    shutil.copy(Path(__file__).with_name("guest-init"), root)
    (root / "opt/torch").mkdir(exist_ok=True)
    succeed("cp", "--archive", "--link", "--no-clobber", f"{TORCH}/.", root / "opt/torch")
    return root


def make(root, disk):
    names = f"subjectAltName=IP:{OUTSIDE},IP:10.77.2.1,DNS:kubernetes.default.svc"
    files = ["-keyout", STATE / "api.key", "-out", STATE / "api.crt"]
    succeed("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=api", "-addext", names, *files)
    succeed("openssl", "genrsa", "-out", STATE / "accounts.key", "2048")
    (STATE / "admin.conf").write_text(admin := _account("admin", "system:masters"))
    for path, text in {
        "kubernetes/admin.conf": admin,
        "kubernetes/node.conf": _account("system:node:guest", "system:nodes"),
        "kubernetes/kubelet.yaml": json.dumps(_KUBELET),
        "containerd/config.toml": _CONTAINERD,
        "cni/net.d/10-pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}),
        "resolv.conf": f"nameserver {OUTSIDE}\n",
        "hosts": "127.0.0.1 localhost guest\n",
        "machine-id": f"{secrets.token_hex(16)}\n",
    }.items():
        (root / "etc" / path).parent.mkdir(parents=True, exist_ok=True)
        (root / "etc" / path).write_text(text)
    disk.unlink(missing_ok=True)
    succeed("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "16G")


def _account(user, group):
    """Adds it to the API server's tokens, and returns its kubeconfig."""
    token, ca = secrets.token_hex(16), base64.b64encode((STATE / "api.crt").read_bytes()).decode()
    with (STATE / "tokens.csv").open("a") as tokens:
        tokens.write(f"{token},{user},{user},{group}\n")
    parts = {
        "cluster": {"server": f"https://{OUTSIDE}:6443", "certificate-authority-data": ca},
        "user": {"token": token},
        "context": {"cluster": "node", "user": "node"},
    }
    lists = {f"{kind}s": [{"name": "node", kind: part}] for kind, part in parts.items()}
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "node", **lists})
