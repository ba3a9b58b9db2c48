"""python -m bench.watch [PART ...]

Each part's module has its method. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.watch import cost, dumps, failures, quiet, real, simulated


def main() -> int:
    parts = {
        "failures": lambda: failures.measure(root, given.only),
        "dumps": dumps.measure,
        "slowdowns": lambda: real.slowdowns(root),
        "healthy": lambda: real.healthy(root, given.minutes),
        "quiet": lambda: quiet.measure(root, given.minutes),
        "simulated": lambda: simulated.measure(given.hours, given.seed, given.fleet),
        "cost": cost.measure,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; the default is all")
    parser.add_argument("--keep", type=Path, help="an empty folder for the jobs' incidents")
    parser.add_argument("--only", default="", help="the failures whose names hold one of these texts, with commas")
    parser.add_argument("--minutes", type=float, default=60, help="of each healthy or quiet job")
    parser.add_argument("--hours", type=int, default=1000, help="of simulated jobs")
    parser.add_argument("--fleet", type=int, default=1, help="how many jobs share the simulated ones' controller")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"There is no part {min(unknown)}.")
    with tempfile.TemporaryDirectory() as folder:
        root = (given.keep or Path(folder)).resolve()
        met = [parts[name]() for name in given.parts or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
