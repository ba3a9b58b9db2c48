"""`rankscope run --watch` around DeepSpeed's real launcher, on CPUs."""

import os
import shutil

import pytest

from tests.e2e import deaths
from tests.e2e.test_run_watch import run_to_its_end
from tests.ports import free_port, require_only_loopback

DEEPSPEED = os.environ.get("DEEPSPEED") or shutil.which("deepspeed")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not DEEPSPEED, reason="Set DEEPSPEED to the path of its program.")]


@deaths.each_death
def test_the_rank_that_dies_is_named(tmp_path, monkeypatch, line, reason, code):
    require_only_loopback()
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    flags = ["--num_gpus=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    run = run_to_its_end(tmp_path, [DEEPSPEED, *flags, deaths.write_the_job(tmp_path, line)])
    (tmp_path / "both.log").write_text(run.stdout + run.stderr)
    deaths.assert_rank_1_is_named(run.out, tmp_path / "both.log", reason, code)
