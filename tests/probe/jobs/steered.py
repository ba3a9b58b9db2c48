"""A trainer that runs the statements that a test puts into the file named by its argument, between two steps."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256


def many_operators(count=150_000):
    x, before = torch.ones(8), resident_mib()
    for _ in range(count):
        x = x * 1
    return resident_mib() - before


def fork(child):
    """Prints how the child ended. It leaves through Python's and C's exit handlers."""
    if (pid := os.fork()) == 0:
        sys.exit(child())
    status = os.waitpid(pid, 0)[1]
    print("child", os.WEXITSTATUS(status) if os.WIFEXITED(status) else "killed")


def evaluate(seconds=2):
    code = f"import time, torch\nend = time.time() + {seconds}\nwhile time.time() < end: torch.ones(8) * 2\nexit(5)"
    print("subprocess", subprocess.run([sys.executable, "-c", code]).returncode)


def own_profile(path):
    with torch.profiler.profile() as profiler:
        torch.ones(4).cumsum(0)
    profiler.export_chrome_trace(path)
    print("own trace", "aten::cumsum" in Path(path).read_text())


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return int(os.environ.get("EPOCH", "1000000"))

    def __getitem__(self, index):
        return self.decode_image()

    def decode_image(self):
        time.sleep(0.02)
        return torch.ones(8)


def train(rank=None):
    if rank is not None:
        dist.init_process_group("gloo", f"file://{sys.argv[1]}.store", rank=rank, world_size=2)
    elif "WORLD_SIZE" in os.environ:
        dist.init_process_group("gloo")
    model, orders = nn.Linear(8, 8), Path(sys.argv[1])
    model = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer, context = torch.optim.SGD(model.parameters(), lr=1e-4), os.environ.get("WORKERS")
    loader = torch.utils.data.DataLoader(Samples(), num_workers=int(bool(context)), multiprocessing_context=context)
    while True:
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
            if orders.exists() and not (dist.is_initialized() and dist.get_rank()):
                statements = orders.read_text()
                orders.unlink()
                exec(statements, globals())
                print("done")


if __name__ == "__main__":
    if os.environ.get("ON_SIGTERM"):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(int(os.environ["ON_SIGTERM"])))
    if method := os.environ.get("RANKS_BY"):
        for number in range(2):
            multiprocessing.get_context(method).Process(target=train, args=(number,)).start()
    elif os.environ.get("ON_A_THREAD"):
        threading.Thread(target=train).start()
    else:
        train()
