"""`rankscope analyze` beside torchfrtrace, on the flight recorder's dumps."""

import re
import subprocess
from pathlib import Path

import rankscope
from tests.e2e.launcher import BIN
from tests.shared import TRACES

RECORDED = {"gpu_error_1st": {12, 14}, "lock_gil_2nd": {10, 15}}


def by_rankscope(folder: Path) -> set[int]:
    return {one.rank for one in rankscope.analyze(folder).findings if one.rank is not None}


def by_torchfrtrace(folder: Path) -> set[int] | str:
    """The ranks that it calls missing or culprits, or the error that it ends with."""
    command = [BIN / "torchfrtrace", folder, "--prefix=_dump_", "--allow-incomplete-ranks"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.splitlines()[-1].partition(":")[0]
    named = re.findall(r"(?:missing ranks: \{|Culprit rank )([\d, ]+)", done.stdout + done.stderr)
    return {int(rank) for text in named for rank in text.split(",")}


def compare(folder: Path, name: str, guilty: set[int]) -> bool:
    ours = by_rankscope(folder)
    print(f"dumps of {name}: at fault {guilty}; Rankscope {ours or 'none'}; torchfrtrace {by_torchfrtrace(folder)}")
    return ours == guilty


def measure() -> bool:
    if not TRACES.is_dir():
        print(f"The recorded dumps are skipped, since they are not in {TRACES}.")
        return True
    right = [compare(TRACES / "flight-recorder" / name, name, guilty) for name, guilty in RECORDED.items()]
    return all(right)
