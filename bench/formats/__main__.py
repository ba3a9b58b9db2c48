"""python -m bench.formats [xprof | nsys | msprof | large] [FILE ...]

With no file, it records or builds its own. It fails if a figure differs from the other tool's, or a large file cannot
be summarised within the sidecar's cap.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.formats import beside_msprof, beside_nsys, beside_xprof, large

PARTS = {"xprof": beside_xprof, "nsys": beside_nsys, "msprof": beside_msprof, "large": large}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS)
parser.add_argument("files", nargs="*", type=Path)
given, are_right = parser.parse_args(), []
if not given.part and not shutil.which(beside_msprof.PROGRAM):
    print("msprof is left out: msprof-analyze is not on the PATH, and MSPROF_ANALYZE is not set.", file=sys.stderr)
    del PARTS["msprof"]
for part in [PARTS[given.part]] if given.part else PARTS.values():
    with TemporaryDirectory() as folder:
        for path in given.files or part.own_files(Path(folder)):
            result = part.measure(path, Path(folder))
            size = sum(file.stat().st_size for file in (path.rglob("*.*") if path.is_dir() else [path]))
            print(json.dumps({"file": path.name, "MB": round(size / 1e6, 1), **result}), flush=True)
            are_right.append(result["isRight"])
sys.exit(not all(are_right))
