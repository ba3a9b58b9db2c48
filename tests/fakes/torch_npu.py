"""A strict stand-in for a rank that trains under torch_npu's dynamic profile: python torch_npu.py RANK...

Written from torch_npu/profiler/_dynamic_profiler/ (_dynamic_profiler_monitor.py and
_dynamic_profiler_config_context.py) in https://github.com/Ascend/pytorch, and from the layout that torch_npu 2.14.0
writes. Like the real one it ignores a file whose mtime is not a later whole second, one that does not parse, and a
step that has passed, and closes its files to other users. Unknown keys and values end it, and so does parsing that
would block the step.

FAKE_NPU holds words: `old` for 2.5.1, which does not know start_step -1; `never-parses`; `stuck-<rank>`.
Parsing gives only the steps' totals, in which rank 1 computes longest; or the files in $FAKE_NPU_OUTPUT/<rank>.
"""

import itertools
import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

MODE = os.environ.get("FAKE_NPU", "").split()
FLAGS = {"analyse", "async_mode", "record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules"}
HEADER = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free\n"


def check(config):
    assert config.keys() <= FLAGS | {"activities", "prof_dir", "start_step", "active", "warmup", "experimental_config"}
    assert all(isinstance(config.get(flag, False), bool) for flag in FLAGS)
    assert set(config.get("activities", ())) <= {"CPU", "NPU"}
    assert config.get("active", 1) >= 1 and config.get("warmup", 0) >= 0
    assert config.get("async_mode") or not config.get("analyse"), "parsing would block the step"
    extra = config.get("experimental_config", {})
    assert extra.keys() <= {"profiler_level", "aic_metrics", "export_type", "data_simplification"}
    assert extra.get("profiler_level", "Level0") in ("Level0", "Level1", "Level2")
    assert extra.get("export_type", ["text"]) in (["text"], ["db"])


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def profile(config, rank):
    stamp = time.strftime("%Y%m%d%H%M%S") + f"{int(time.time() * 1000) % 1000:03}"
    folder = Path(config["prof_dir"], f"{socket.gethostname()}_{os.getpid()}_{stamp}_ascend_pt")
    write(folder / f"PROF_000001_{stamp}_A/device_0/data/stars_soc.data.0.slice_0", "raw")
    write(folder / f"profiler_info_{rank}.json", '{"config": ')
    if f"stuck-{rank}" in MODE:
        return
    time.sleep(0.05 * (config["active"] + config["warmup"]))
    write(folder / "FRAMEWORK/torch.op_range", "raw")
    write(folder / f"profiler_info_{rank}.json", json.dumps({"config": config, "rank_id": rank}))
    write(folder / "profiler_metadata.json", "{}")
    if config["analyse"] and "never-parses" not in MODE:
        time.sleep(0.4)
        row = "90000,4000,0,4000,1000" if rank == 1 else "60000,34000,0,34000,1000"
        rows = "".join(f"{step},{row}\n" for step in range(config["active"]))
        write(folder / "ASCEND_PROFILER_OUTPUT/step_trace_time.csv", HEADER + rows)
        if (given := Path(os.environ.get("FAKE_NPU_OUTPUT", "/absent"), str(rank))).is_dir():
            shutil.copytree(given, folder / "ASCEND_PROFILER_OUTPUT", symlinks=True, dirs_exist_ok=True)
        time.sleep(0.4)
        write(folder / "ASCEND_PROFILER_OUTPUT/analyse.done")


def train(rank):
    assert os.environ.get("KINETO_USE_DAEMON") != "1"
    os.umask(0o027)
    file, seen, config = Path(os.environ["PROF_CONFIG_PATH"], "profiler_config.json"), int(time.time()), None
    (file.parent / "log").mkdir(exist_ok=True)
    if not file.exists():
        file.write_text('{"start_step": 0}')
    for step in itertools.count(1):
        time.sleep(0.05)
        if (mtime := int(file.stat().st_mtime)) > seen:
            seen = mtime
            try:
                check(config := json.loads(file.read_text()))
            except ValueError:
                config = None
        if config and config["start_step"] in ((step,) if "old" in MODE else (step, -1)):
            profile(config, rank)
            config = None


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    for other in sys.argv[2:]:
        if os.fork() == 0:
            train(int(other))
    train(int(sys.argv[1]))
