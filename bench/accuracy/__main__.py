"""python -m bench.accuracy [collect SET --keep DIR | score DIR]

With no command, it collects and scores the blind and the GPU set. __init__.py has the method.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.accuracy import tables
from bench.accuracy.diagnosing import judge, right_at
from bench.accuracy.plan import SUITES
from bench.accuracy.score import missed_targets


def collect(
    name: str, keep: Path, seed: int = 1, window: str = "", on_pretend_gpu: bool = False, only: str = ""
) -> None:
    # These import the sidecar, which scoring does without.
    from bench.accuracy import cpu, gpu, pretend, under_nsys

    real_jobs = pretend if on_pretend_gpu else cpu
    for line in (
        gpu.collect(keep, seed)
        if name == "gpu"
        else under_nsys.collect(SUITES[name], keep, seed, only)
        if name == "nsys"
        else real_jobs.collect(SUITES[name], keep, seed, window or real_jobs.WINDOW, only)
    ):
        print(line, file=sys.stderr, flush=True)


def score(root: Path, cache: bool = False, only: str = "", list_mistakes: bool = True, beside: str = "") -> bool:
    """Returns whether all targets are met."""
    judged = judge(root, cache, only)
    if list_mistakes:
        print(*tables.mistakes(judged), "", sep="\n")
    print(tables.scores(judged), end="\n\n")
    missed = list(missed_targets(judged))
    if beside:
        earlier = right_at(beside, root, only)
        right = sum(case.is_right for case in judged)
        print(f"Of {len(judged)} cases, {beside} gets {len(earlier)} right, and this checkout {right}.")
        missed += (
            f"{case.name} was right at {beside}." for case in judged if case.name in earlier and not case.is_right
        )
    print("\n".join(f"Missed: {sentence}" for sentence in missed) or "All targets are met.")
    return not missed


def collect_and_score() -> bool:
    from tests.shared import TRACES

    met = []
    for name in ("blind", "gpu"):
        if name == "gpu" and not TRACES.is_dir():
            print(f"The GPU set is skipped, since the real traces are not in {TRACES}.")
            continue
        with tempfile.TemporaryDirectory() as folder:
            collect(name, Path(folder))
            met.append(score(Path(folder), list_mistakes=False))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command")
    collecting = commands.add_parser("collect", help="run the cases that are not stored yet")
    collecting.add_argument("set", choices=[*SUITES, "gpu"])
    collecting.add_argument("--keep", type=Path, required=True, help="gets a folder for each case")
    collecting.add_argument("--seed", type=int, default=1)
    collecting.add_argument("--window", default="", help="of each capture of a real job: 3s, or 5s with --pretend")
    collecting.add_argument("--pretend", action="store_true", help="run a set of CPU jobs on the pretend GPU")
    collecting.add_argument("--only", default="", help="of real jobs, run the cases whose names hold this text")
    scoring = commands.add_parser("score", help="diagnose the stored cases, and fail if a target is missed")
    scoring.add_argument("folder", type=Path)
    scoring.add_argument("--cache", action="store_true", help="use the last run's summaries, and read no trace again")
    scoring.add_argument("--only", default="", help="score the cases whose names hold this text")
    scoring.add_argument("--no-mistakes", action="store_true", help="do not list the cases that are wrong")
    scoring.add_argument("--beside", default="", metavar="COMMIT", help="fail if a case that it gets right is lost")
    given = parser.parse_args()
    if given.command == "collect":
        if given.pretend and given.set not in SUITES:
            parser.error(f"--pretend needs a set of real jobs: {' or '.join(SUITES)}")
        collect(given.set, given.keep, given.seed, given.window, given.pretend, given.only)
        return 0
    if given.command == "score":
        return int(not score(given.folder, given.cache, given.only, not given.no_mistakes, given.beside))
    return int(not collect_and_score())


if __name__ == "__main__":
    sys.exit(main())
