"""A strict stand-in for the nsys command.

Written from the sections on `launch`, `start`, `stop` and `export` in a 2026 edition of Nsight Systems' User Guide
(https://docs.nvidia.com/nsight-systems/UserGuide/). It refuses unknown options and values, an unknown session, a
second start and a stop with no start. Where the guide is silent it assumes the worst: `launch` passes on no signal,
no descriptor and no exit code, and carries the application's output through a pipe.

FAKE_NSYS holds words: `old` for the earlier options, `unprivileged` for no right to the GPU's counters, `hungry` for
an export that takes 400 MiB.
The report is JSON, and holds the options that it was made with. The export is a copy of FAKE_NSYS_EXPORT.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

MODE = os.environ.get("FAKE_NSYS", "").split()
BOOLEAN, SCOPE = "true|false", "process-tree|system-wide|none"
API = "cuda|nvtx|osrt|cudnn|cublas|cusolver|cusparse|mpi|ucx|nccl|python-gil|none"
GPU, NIC = ("gpu-metrics-device", BOOLEAN) if "old" in MODE else ("gpu-metrics-devices", "lf|hf|none")
OPTIONS = {
    "launch": {"session-new": r"[A-Za-z][\w-]*", "trace": f"({API})(,({API}))*", "cuda-memory-usage": BOOLEAN}
    | {"wait": "primary|all", "trace-fork-before-exec": BOOLEAN},
    "start": {"session": ".+", "output": "[^%]+", "force-overwrite": BOOLEAN, GPU: "all|none", "nic-metrics": NIC}
    | ({} if "old" in MODE else {"sample": SCOPE, "cpuctxsw": SCOPE, "discard-environment": BOOLEAN}),
    "stop": {"session": ".+"},
    "export": {"type": "sqlite", "output": ".+", "quiet": BOOLEAN, "force-overwrite": BOOLEAN}
    | ({} if "old" in MODE else {"include-blobs": BOOLEAN, "tables": ".+"}),
}


def main(verb, *words):
    if verb not in OPTIONS:
        sys.exit(f"Unknown command: {verb}")
    if words == ("--help",):
        return print("\n".join(f"--{name}=\n\tPossible values: {values}" for name, values in OPTIONS[verb].items()))
    options = {}
    while words and words[0].startswith("-"):
        name, _, value = words[0].removeprefix("--").partition("=")
        if name not in OPTIONS[verb] or not re.fullmatch(OPTIONS[verb][name], value):
            sys.exit(f"Illegal option: {words[0]}")
        options[name], words = value, words[1:]
    if verb == "export":
        Path(*words).read_bytes()
        held = bytearray(400 << 20 if "hungry" in MODE else 0)
        return Path(options["output"]).write_bytes(Path(os.environ["FAKE_NSYS_EXPORT"]).read_bytes()) and held.clear()
    if bool(words) != (verb == "launch"):
        sys.exit("Only launch takes an application, and it needs one")
    session = Path(os.environ.get("NSYS_TMPDIR", "/tmp"), options.get("session-new") or options["session"])
    if verb == "launch":
        with session.open("x") as file:
            json.dump({"pid": os.getpid(), "launch": options}, file)
        child = subprocess.Popen(words, stdout=subprocess.PIPE, start_new_session=True)
        while output := child.stdout.read1():
            os.write(1, output)
        child.wait()
        if (state := json.loads(session.read_text())).get("start"):
            Path(state["start"]["output"] + ".nsys-rep").write_text(json.dumps(state))
        return session.unlink()

    state = json.loads(session.read_text()) if session.exists() else {}
    if not state or not Path(f"/proc/{state['pid']}").exists():
        sys.exit(f"No session named {session.name}")
    if (verb == "start") == ("start" in state):
        sys.exit(f"{verb} is not allowed in this state")
    if verb == "start":
        if GPU in options and "unprivileged" in MODE:
            sys.exit("Insufficient privilege: ERR_NVGPUCTRPERM")
        state["start"] = options
    else:
        Path(state["start"]["output"] + ".nsys-rep").write_text(json.dumps(state))
        del state["start"]
    session.with_suffix(".new").write_text(json.dumps(state))
    session.with_suffix(".new").rename(session)


if __name__ == "__main__":
    main(*sys.argv[1:])
