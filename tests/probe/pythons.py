"""Other Pythons and other releases of torch, from conda-forge. `python -m tests.probe.pythons` installs those of CI."""

from rankscope_sandbox.tools import ensure_packages

BARE = ("2.7", "3.7", "3.8", "3.9", "3.10", "3.12", "3.13", "3.14")
WITH_TORCH = (("3.8", "2.1"), ("3.14", "2.10"))  # bench/releases.py has more


def python(version, torch=None):
    packages = [f"python {version}.*", *([f"pytorch {torch}.* cpu*", "numpy", "setuptools"] if torch else [])]
    return ensure_packages(packages) / "python"


if __name__ == "__main__":
    for versions in [*zip(BARE), *WITH_TORCH]:
        python(*versions)
