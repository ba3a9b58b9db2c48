import re

import pytest

from rankscope import __version__
from tests.node.archives import compressed_bytes, config_of, files_of
from tests.node.images import archive_of, ours
from tests.node.team import CONFINED, thing

UNWANTED = re.compile(
    r"/bin/([\w-]+-)?(cc|gcc|g\+\+|clang|as|ld|make)(-\d+)?$|/\.cache/|^/var/cache/apt/archives/|^/(src|wheels)/"
    r"|-packages/(.*/)?tests/"
)
START = """
import os, subprocess, sys
print(os.getuid(), bool(os.statvfs("/").f_flag & os.ST_RDONLY), flush=True)
sys.exit(subprocess.call(sys.argv[1:]))
"""


@pytest.mark.parametrize(("image", "megabytes"), [("operator", 150), ("sidecar", 60)])
def test_an_image_is_small_and_holds_no_compiler_cache_or_test(node, image, megabytes):
    archive = archive_of(ours(image))
    assert list(filter(UNWANTED.search, files_of(archive))) == []
    assert compressed_bytes(archive) <= megabytes * 1e6


@pytest.mark.parametrize(("image", "flag"), [("operator", "--version"), ("sidecar", "--check")])
def test_an_image_starts_as_its_own_user_on_a_read_only_root(team, image, flag):
    command = ["python", "-c", START, *config_of(archive_of(ours(image)))["Entrypoint"], flag]
    spec = {
        "restartPolicy": "Never",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "it", "image": ours(image), "command": command, "securityContext": CONFINED}],
    }
    team.apply(thing("Pod", "it", spec=spec))
    phase = team.until(lambda: {team.get("pod/it")["status"]["phase"]} & {"Succeeded", "Failed"}, "its end")
    said = team.kubectl("logs", "it").stdout
    assert phase == {"Succeeded"} and said.startswith("65532 True\n") and __version__ in said, said
