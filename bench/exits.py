"""Exit codes of trainers that finish inside a window, with the probe and without.

The exits are spread evenly from the window's start to its end. Core dumps are off in the sandbox.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

from rankscope_sandbox.cluster import Sandbox
from tests.e2e.exits import NO_PROBE, SECONDS, WINDOWS, exit_codes
from tests.e2e.tenant import Tenant

AT_ONCE = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exits", type=int, default=20, help="with the probe, for each kind of window")
    exits = parser.parse_args().exits
    results = {}
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        tenant = Tenant(sandbox)
        for kind, annotations, number in (("probe", {}, exits), ("no-probe", NO_PROBE, AT_ONCE)):
            for window in WINDOWS:
                offsets = [(SECONDS - 0.1) * index / (number - 1) for index in range(number)]
                batches = -(-number // AT_ONCE)
                codes = Counter[int]()
                for batch in range(batches):
                    name = f"{kind}-{window}-{batch}"
                    codes.update(exit_codes(tenant, name, window, offsets[batch::batches], annotations)[0])
                results[f"{kind}, by {window}"] = {f"code {code}": count for code, count in sorted(codes.items())}
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
