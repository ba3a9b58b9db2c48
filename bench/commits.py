"""Another commit, ready to run its own copy of a benchmark on this machine, with this environment's dependencies."""

import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.release.source import ROOT, SOURCE_FOLDERS
from tests.shared import TRACES


@dataclass(frozen=True)
class Checkout:
    name: str
    root: Path
    python: Path

    def run(self, *arguments: str, **options) -> subprocess.CompletedProcess:
        return subprocess.run([self.python, *arguments], cwd=self.root, check=True, text=True, **options)


THIS_CHECKOUT = Checkout("this checkout", ROOT, Path(sys.executable))


@contextmanager
def checked_out(commit: str) -> Iterator[Checkout]:
    """It gets an environment of its own, because the sandbox's images are the environment that started it."""
    with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # the sandbox's pods read it as other users
        root, environment = folder / "source", folder / "environment"
        subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", ROOT, root], check=True)
        resolved = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "--verify", commit], text=True).strip()
        subprocess.run(["git", "-C", root, "checkout", "--quiet", "--detach", resolved], check=True)
        (folder / "shared").symlink_to(TRACES.parent)

        venv.create(environment, symlinks=True)
        python, [packages] = environment / "bin/python", environment.glob("lib/*/site-packages")
        paths = [*(root / name for name in SOURCE_FOLDERS), sysconfig.get_path("purelib")]
        (packages / "rankscope.pth").write_text("".join(f"{path}\n" for path in paths))
        scripts = tomllib.loads((root / "pyproject.toml").read_text())["project"]["scripts"]
        for program, entry_point in scripts.items():
            module, function = entry_point.split(":")
            script = python.with_name(program)
            script.write_text(f"#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n")
            script.chmod(0o755)
        yield Checkout(commit, root, python)
