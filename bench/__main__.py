"""Run every benchmark, one after another."""

import subprocess
import sys

NAMES = (
    "exits",
    "window",
    "idle",
    "probe",
    "overhead",
    "fit",
    "summary",
    "formats",
    "accuracy",
    "scale",
    "fleet",
    "control",
    "watch",
    "goodput",
    "page",
)

for name in NAMES:
    print(f"== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)
