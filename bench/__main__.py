"""Run every benchmark, one after another."""

import subprocess
import sys

for name in ("exits", "window", "idle", "probe", "overhead", "summary", "accuracy", "scale", "control", "watch"):
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)
