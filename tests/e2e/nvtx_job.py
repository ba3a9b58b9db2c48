"""A job that marks its steps with NVTX ranges: in itself, in a child that it starts, and in one that it forks."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def work(name):
    ranges = ctypes.CDLL("/tools/ranges.so")
    while True:
        ranges.push(name.encode())
        time.sleep(0.02)
        ranges.pop()
        if name == "parent":
            with Path("/control/step-0").open("a") as steps:
                print(file=steps)


def train():
    """Rank 1 loads for as long as a step computes, and rank 0 waits that long."""
    ranges, is_slow = ctypes.CDLL("/tools/ranges.so"), os.environ["RANK"] == "1"
    while True:
        ranges.push(b"step")
        for name, seconds in ((b"data", 0.05 * is_slow), (b"forward", 0.05), (b"all_reduce", 0.05 * (not is_slow))):
            ranges.push(name)
            time.sleep(seconds)
            ranges.pop()
        ranges.pop()
        with Path("/control/step-0").open("a") as steps:
            print(file=steps)


if __name__ == "__main__":
    if "MARKS_STEPS" in os.environ:
        train()
    if sys.argv[1:]:
        work("started")
    subprocess.Popen([sys.executable, __file__, "child"])
    if os.fork() == 0:
        work("forked")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
    work("parent")
