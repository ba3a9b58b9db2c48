"""What the probe makes of a launcher's name, of its variables, and of the way in which ZeRO steps."""

import os
import subprocess
import sys

import pytest

from rankscope_probe import steps, torch_facts
from rankscope_probe.counter import StepCounter

TELL = "from rankscope_probe import launchers; print(launchers.is_known_by_its_name())"


@pytest.mark.parametrize(
    ("command", "is_launcher"),
    [
        ("-u -m deepspeed.launcher.launch --node_rank=0 train.py", True),  # torch comes with the package
        ("-m deepspeed.other deepspeed.launcher.launch", False),
        ("bin/deepspeed --num_gpus 8 train.py", True),
        ("bin/accelerate launch train.py", True),
        ("bin/accelerate env", False),
        ("train.py deepspeed", False),
    ],
)
def test_a_launcher_is_known_by_its_name_when_it_imports_torch(tmp_path, command, is_launcher):
    tellers = ["deepspeed/__init__.py", "bin/deepspeed", "bin/accelerate", "train.py"]
    for name in *tellers, "deepspeed/launcher/launch.py", "deepspeed/other.py":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(TELL if name in tellers else "")
    assert subprocess.check_output([sys.executable, *command.split()], cwd=tmp_path, text=True) == f"{is_launcher}\n"


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, (3, 4)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
        ({"RANK": "9", "WORLD_SIZE": "16", "OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, (9, 16)),
        ({}, None),
    ],
)
def test_mpi_s_rank_counts_unless_a_launcher_below_it_gives_another(monkeypatch, variables, rank):
    monkeypatch.setattr(os, "environ", variables)
    assert torch_facts.rank_in_the_environment() == rank


ZERO = """
class Zero:
    def step(self, counter):
        return [counter.count(1, OPTIMIZER) is not None for _ in getattr(self, GROUPS)]
"""


@pytest.mark.parametrize(
    ("module", "groups", "ends"),
    [
        ("deepspeed.runtime.zero.stage_1_and_2", "bit16_groups", [False, False, True]),
        ("deepspeed.runtime.zero.stage3", "fp16_groups", [False, False, True]),
        ("train", "fp16_groups", [True, True, True]),
    ],
)
def test_a_step_of_zero_ends_with_its_last_group(module, groups, ends):
    exec(ZERO, names := {"__name__": module, "GROUPS": groups, "OPTIMIZER": steps.OPTIMIZER})
    zero, counter = names["Zero"](), StepCounter()
    setattr(zero, groups, [[], [], []])
    assert [zero.step(counter) for _ in range(2)] == [ends, ends]
