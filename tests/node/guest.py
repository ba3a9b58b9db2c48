"""The node as an emulated qemu guest, in a network namespace with no way out.

The control plane, DNS and MinIO run beside it in that namespace. containerd, kube-proxy and the kubelet run only in
the guest.
"""

import os
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.node import guest_disk
from tests.node.cluster import LOGS, STATE, WORK, Cluster, install_torch, succeed
from tests.node.guest_disk import INSIDE, OUTSIDE, PODS, SERVICES
from tests.node.images import ARCHIVES, Buildah

_NAMESPACE = "rankscope-node"
_PACKAGES = ["buildah", "mmdebstrap", "e2fsprogs", "iproute2", "qemu-system-x86", "socat"]
_DISK = WORK / "guest.img"
# Without norandmaps, the emulator translates each new process's libraries again.
_KERNEL = "root=/dev/vda console=ttyS0 init=/guest-init net.ifnames=0 mitigations=off norandmaps rankscope.guest"


class Guest(Cluster):
    name, address, beside, builder = "guest", OUTSIDE, ["ip", "netns", "exec", _NAMESPACE], Buildah

    def shell(self, line, check=True):
        script = f"bash -c {shlex.quote(line)} < /dev/null; printf '\\n%s' $?\n"
        done = self.run("socat", "-t", "900", "-", f"TCP:{INSIDE}:2222", input=script)
        done.stdout, _, code = done.stdout.rpartition("\n")
        done.returncode = int(code)
        assert not (check and done.returncode), f"{line} failed: {done.stdout}"
        return done

    def is_up(self):
        return Path("/run/netns", _NAMESPACE).exists() and bool(succeed("ip", "netns", "pids", _NAMESPACE).stdout)

    def load(self, archives):
        with ExitStack() as stack:
            self.serve(stack, "python", "-m", "http.server", "--bind", OUTSIDE, "--directory", ARCHIVES, "8000")
            for archive in archives:
                fetch = f"curl --silent --retry 9 --retry-connrefused http://{OUTSIDE}:8000/{archive.name}"
                self.shell(f"{fetch} | ctr --namespace k8s.io images import -")

    @contextmanager
    def running(self):
        assert os.geteuid() == 0, "Without Docker the node is a qemu guest, which needs root on Debian 12."
        if succeed("dpkg", "--status", *_PACKAGES, check=False).returncode:
            succeed("apt-get", "update")
            succeed("apt-get", "install", "--yes", "--no-install-recommends", *_PACKAGES)
        install_torch()
        shutil.rmtree(STATE, ignore_errors=True)
        STATE.mkdir(parents=True)
        builder, root = self.builder(), guest_disk.system(self.tools.with_name("node"))
        archives = [*builder.pause(root / "usr/bin/catatonit"), *builder.current()]
        guest_disk.make(root, _DISK)
        with ExitStack() as stack:
            self._connect(stack)
            self._boot(stack, root)
            self.serve_the_bucket(stack)
            self._serve_the_control_plane(stack)
            self.until("kubectl", "wait", f"node/{self.name}", "--for=condition=Ready", "--timeout=1s")
            self.load(archives)
            yield

    def _connect(self, stack):
        succeed("ip", "netns", "delete", _NAMESPACE, check=False)  # of a run that was killed
        succeed("ip", "netns", "add", _NAMESPACE)
        stack.callback(succeed, "ip", "netns", "delete", _NAMESPACE)
        steps = ["link set lo up", "tuntap add tap0 mode tap", f"address add {OUTSIDE}/24 dev tap0", "link set tap0 up"]
        self.run("ip", "-batch", "-", input="\n".join([*steps, f"route add {PODS} via {INSIDE}\n"]))

    def _boot(self, stack, root):
        self.serve(
            stack,
            *shlex.split("qemu-system-x86_64 -accel tcg,thread=multi,tb-size=1024 -cpu Nehalem -smp 2 -m 6G"),
            *("-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{LOGS}/console.log"),
            *("-kernel", root / "vmlinuz", "-initrd", root / "initrd.img", "-append", _KERNEL),
            *("-drive", f"file={_DISK},format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
            *("-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        )

    def _serve_the_control_plane(self, stack):
        etcd, admin, key = "http://127.0.0.1:2379", STATE / "admin.conf", STATE / "accounts.key"
        urls = [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
        self.serve(stack, "etcd", "--data-dir", STATE / "etcd", "--unsafe-no-fsync", *urls)
        self.serve(
            stack,
            *("kube-apiserver", f"--bind-address={OUTSIDE}", f"--advertise-address={OUTSIDE}"),
            *(f"--etcd-servers={etcd}", f"--token-auth-file={STATE}/tokens.csv", "--authorization-mode=Node,RBAC"),
            *(f"--tls-cert-file={STATE}/api.crt", f"--tls-private-key-file={STATE}/api.key"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            *(f"--service-cluster-ip-range={SERVICES}", "--allow-privileged"),
            "--enable-aggregator-routing",  # it calls a Service's endpoints, as there is no kube-proxy on its side
            "--kubelet-preferred-address-types=InternalIP",
        )
        self.until("kubectl", "get", "--raw", "/readyz")
        alone = [f"--kubeconfig={admin}", "--secure-port=0", "--leader-elect=false"]
        self.serve(stack, "kube-scheduler", *alone)
        self.serve(
            stack,
            *("kube-controller-manager", *alone, f"--root-ca-file={STATE}/api.crt", "--node-monitor-grace-period=10m"),
            *(f"--service-account-private-key-file={key}", f"--flex-volume-plugin-dir={STATE}/flex"),
        )
        zone = f".:53 {{\n bind {OUTSIDE}\n kubernetes cluster.local {{\n  kubeconfig {admin}\n }}\n}}\n"
        (STATE / "Corefile").write_text(zone)
        self.serve(stack, "coredns", "-conf", STATE / "Corefile")
