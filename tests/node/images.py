"""Every image that the node runs, built by `make images` where it is ours, and saved as an archive."""

import shlex
import shutil
import sys
from pathlib import Path

from rankscope import __version__
from tests.node.cluster import REGISTRY, WORK, succeed
from tests.release.source import ROOT, released

ARCHIVES, WHEELS = WORK / "images", WORK / "wheels"
RELEASED_REGISTRY = f"{REGISTRY}/released"
TRAINER, DISTROLESS, PAUSE = (f"{REGISTRY}/{name}:1" for name in ("trainer", "distroless", "pause"))
_LOCKS = ("build-requirements.txt", "operator/requirements.txt", "sidecar/requirements.txt")
_BUILDAH = ["env", "BUILDAH_ISOLATION=chroot", "buildah", "--root", WORK / "buildah", "--runroot", WORK / "buildah-run"]


def ours(image, registry=REGISTRY):
    return f"{registry}/rankscope-{image}:{__version__}"


def archive_of(name):
    return ARCHIVES / f"{name.removeprefix(f'{REGISTRY}/').partition(':')[0].replace('/', '-')}.tar"


def debian(name, packages):
    """The folder of a minimal Debian 12 with those packages."""
    if not (root := WORK / name).exists():
        shutil.rmtree(part := root.with_suffix(".part"), ignore_errors=True)
        options = ["--quiet", "--variant=minbase", "--dpkgopt=force-unsafe-io", f"--include={','.join(packages)}"]
        succeed("unshare", "--mount", "mmdebstrap", *options, "bookworm", part)
        part.rename(root)
    return root


class Docker:
    command, base, flags = ["docker"], "python:3.11-slim", []

    def save(self, name):
        succeed("docker", "save", "--output", archive_of(name), name)

    def build_ours(self, source=ROOT, registry=REGISTRY):
        """The release has no such target, so today's Makefile builds its Dockerfiles."""
        settings = {"REGISTRY": registry, "TAG": __version__, "BASE_IMAGE": self.base}
        settings |= {"BUILDER": shlex.join(map(str, self.command)), "BUILD_FLAGS": shlex.join(self.flags)}
        succeed("make", "-C", source, "-f", ROOT / "Makefile", "images", *map("=".join, settings.items()))
        return [ours(image, registry) for image in ("operator", "sidecar")]

    def build_trainers(self):
        for name in TRAINER, DISTROLESS:
            stage = ["--target", archive_of(name).stem, "--build-arg", f"BASE_IMAGE={self.base}"]
            files = ["--file", Path(__file__).with_name("trainers.Dockerfile"), ROOT / "images"]
            succeed(*self.command, "build", *self.flags, *stage, "--tag", name, *files)
        return [TRAINER, DISTROLESS]

    def saved(self, names):
        ARCHIVES.mkdir(parents=True, exist_ok=True)
        for name in names:
            archive_of(name).unlink(missing_ok=True)
            self.save(name)
        return list(map(archive_of, names))

    def current(self):
        return self.saved([*self.build_ours(), *self.build_trainers()])

    def released(self):
        return self.saved(self.build_ours(released(), RELEASED_REGISTRY))


class Buildah(Docker):
    """With no registry: the base image is a stand-in made of Debian's Python, and pip reads wheels from a folder."""

    command, base = _BUILDAH, f"{REGISTRY}/python:3.11"
    flags = ["--pull-never", "--volume", f"{WHEELS}:/wheelhouse:ro"]

    def __init__(self):
        if succeed(*_BUILDAH, "inspect", self.base, check=False).returncode:
            self._commit(self.base, {_python(): "/"}, "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin")

    def save(self, name):
        succeed(*_BUILDAH, "push", name, f"docker-archive:{archive_of(name)}:{name}")

    def build_ours(self, source=ROOT, registry=REGISTRY):
        for lock in _LOCKS:
            pip = [sys.executable, "-m", "pip", "download", "--only-binary", ":all:", "--dest", WHEELS]
            pip += ["--requirement", source / "images" / lock]
            if succeed(*pip, "--no-index", "--find-links", WHEELS, check=False).returncode:
                succeed(*pip)
        return super().build_ours(source, registry)

    def pause(self, program):
        self._commit(PAUSE, {program: "/pause"}, "--entrypoint", '["/pause", "-P"]', "--user", "65535:65535")
        return self.saved([PAUSE])

    def _commit(self, name, files, *settings):
        draft = succeed(*_BUILDAH, "from", "scratch").stdout.strip()
        for source, target in files.items():
            succeed(*_BUILDAH, "add", draft, source, target)
        succeed(*_BUILDAH, "config", *settings, draft)
        succeed(*_BUILDAH, "commit", "--rm", draft, name)


def _python():
    """Like python:3.11-slim, it has python, pip and setuptools in /usr/local, and no bytecode or tests."""
    root = debian("base", ["python3", "python3-venv", "ca-certificates", "netbase"])
    succeed("chroot", root, "python3", "-m", "venv", "/usr/local")
    unwanted = ["**/__pycache__", "usr/local/**/tests", "var/cache/apt", "var/lib/apt/lists", "usr/share/locale"]
    for folder in [folder for pattern in unwanted for folder in root.glob(pattern)]:
        shutil.rmtree(folder)
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheelhouse\n")
    return root
