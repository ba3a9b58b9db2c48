import subprocess
import sys

import pytest

from rankscope_sidecar.files import cleanup
from rankscope_sidecar.files import untrusted as folders
from tests.waiting import eventually


@pytest.mark.parametrize("agent", [["/bin/sh", "-c", "exit 1"], ["/bin/sh", "-c", "kill -9 $$"], ["/absent"]])
def test_it_outlives_any_agent_and_ends_with_0(agent, tmp_path):
    log = tmp_path / "log"
    code = f"from rankscope_sidecar.supervisor import supervise; supervise({agent})"
    with log.open("w") as output, subprocess.Popen([sys.executable, "-c", code], stderr=output) as supervisor:
        eventually(lambda: len(log.read_text().splitlines()) >= 3)
        assert supervisor.poll() is None
        supervisor.terminate()
        assert supervisor.wait(30) == 0


def test_an_idle_agent_has_imported_nothing_heavy():
    code = "import sys, rankscope_sidecar.agent; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "kopf", "boto3", "torch", "isal", "rankscope_sidecar.run.executor"} & set(modules)
    assert not [name for name in modules if name.startswith("rankscope_sidecar.collectors")]


def test_only_plain_files_are_listed_or_opened(tmp_path):
    (tmp_path / "a-file").write_text("12")
    (tmp_path / "a-link").symlink_to(tmp_path / "a-file")
    (tmp_path / "a-folder").mkdir()
    subprocess.run(["mkfifo", tmp_path / "a-pipe"], check=True)

    assert folders.regular_files(str(tmp_path), "a-") == {"a-file": 2}
    for name in ("a-link", "a-folder", "a-pipe"):
        with pytest.raises(OSError, match=name):
            folders.open_regular(str(tmp_path), name)


@pytest.mark.parametrize(
    ("name", "hours", "listening", "spent"),
    [
        ("rankscope-run_7.json", 5, False, False),
        ("rankscope-run_7.json", 7, False, True),
        ("dynoconfigclient1", 1, False, True),
        ("dynoconfigclient1", 1000, True, False),
        ("rank_7", 1000, False, False),
        ("dynolog", 1000, False, False),
    ],
)
def test_what_is_swept(name, hours, listening, spent):
    assert cleanup.is_spent(name, hours * 3600, lambda: listening) is spent
