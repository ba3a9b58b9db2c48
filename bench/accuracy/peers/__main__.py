"""python -m bench.accuracy.peers {traceml SET DIR | hta DIR | compare DIR}"""

import argparse
import sys
from pathlib import Path

from bench.accuracy.diagnosing import judge
from bench.accuracy.peers import hta, traceml
from bench.accuracy.peers.comparison import side_by_side
from bench.accuracy.plan import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    with_traceml = commands.add_parser("traceml", help="run a CPU set's cases again, under TraceML")
    with_traceml.add_argument("set", choices=SUITES)
    with_traceml.add_argument("--seed", type=int, default=1, help="as it was collected with")
    with_traceml.add_argument("--seconds", type=float, default=3, help="of each case")
    with_hta = commands.add_parser("hta", help="run HTA on the GPU set's traces")
    comparing = commands.add_parser("compare", help="print the stored peers' scores beside the current code's")
    comparing.add_argument("--cache", action="store_true", help="use the last run's summaries")
    for command in (with_traceml, with_hta, comparing):
        command.add_argument("folder", type=Path, help="of the collected cases")
    given = parser.parse_args()
    if given.command == "compare":
        tables = list(side_by_side(judge(given.folder, given.cache)))
        print("\n\n".join(tables) or f"No peer has been run on {given.folder}.")
        return
    is_hta = given.command == "hta"
    for line in (
        hta.run(given.folder) if is_hta else traceml.run(SUITES[given.set], given.folder, given.seed, given.seconds)
    ):
        print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
