"""Choose the kind of node, and start it with the images and the chart."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.node.guest import Guest
from tests.node.kind import Kind


def node_kind():
    has_docker = shutil.which("docker") and not subprocess.run(["docker", "info"], capture_output=True).returncode
    return Kind if has_docker else Guest


@contextmanager
def started():
    node = node_kind()()
    if node.is_up():
        yield node
        return
    with node.running():
        yield node
