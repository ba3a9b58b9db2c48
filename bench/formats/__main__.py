"""python -m bench.formats [xprof | nsys | large] [FILE ...]

With no file, it records or builds its own. It fails if a figure differs from the other tool's, or a large file cannot
be summarised within the sidecar's cap.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.formats import beside_nsys, beside_xprof, large

PARTS = {"xprof": beside_xprof, "nsys": beside_nsys, "large": large}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS)
parser.add_argument("files", nargs="*", type=Path)
given, are_right = parser.parse_args(), []
for part in [PARTS[given.part]] if given.part else PARTS.values():
    with TemporaryDirectory() as folder:
        for path in given.files or part.own_files(Path(folder)):
            result = part.measure(path, Path(folder))
            print(json.dumps({"file": path.name, "MB": round(path.stat().st_size / 1e6, 1), **result}), flush=True)
            are_right.append(result["isRight"])
sys.exit(not all(are_right))
