"""Open MPI and OpenSSH, from conda-forge. `python -m tests.e2e.mpi_programs` installs them, and starts no service."""

from rankscope_sandbox.tools import ensure_packages


def folder():
    return ensure_packages(["openmpi >=4.1,<5", "openssh >=9.9"])  # the series that Kubeflow configures


if __name__ == "__main__":
    folder()
