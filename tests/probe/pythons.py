"""Other Pythons and other releases of torch, from conda-forge. `python -m tests.probe.pythons` installs them."""

from rankscope_sandbox.tools import ensure_packages

# Python 3.11 with torch 2.13 runs all the other tests.
TORCH = {
    "2.7": None,
    "3.7": None,
    "3.8": "2.4",
    "3.9": "2.4",
    "3.10": "2.6",
    "3.12": "2.7",
    "3.13": "2.14",
    "3.14": "2.10",
}


def free_threaded():
    """conda-forge has no torch for it."""
    return ensure_packages(["python-freethreading 3.14.*"]) / "python"


def python(version):
    torch = TORCH[version]
    packages = [f"python {version}.*", *([f"pytorch {torch}.* cpu*", "numpy", "setuptools"] if torch else [])]
    return ensure_packages(packages) / "python"


if __name__ == "__main__":
    for version in TORCH:
        python(version)
    free_threaded()
