"""A DDP job whose rank 1 calls the function that is named on its command line, after a few steps."""

import ctypes
import faulthandler
import logging
import os
import resource
import sys
import time

if folder := os.environ.get("ERRORS"):  # as Ray prepares a worker
    os.dup2(os.open(f"{folder}/worker-{os.getpid()}.err", os.O_WRONLY | os.O_CREAT), 2)
    faulthandler.enable(all_threads=False)

import torch
import torch.distributed as dist


def parse_labels():
    return {}["labels"]


def swallow_and_exit():
    try:
        parse_labels()
    except KeyError:
        sys.exit(1)


def log_and_leave():
    try:
        parse_labels()
    except KeyError:
        logging.exception("The step failed")
    raise SystemExit


def leave_at_once():
    os._exit(7)


def leave_quietly():
    os._exit(0)


def abort_at_the_exit():
    libc = ctypes.CDLL(None)
    libc.on_exit(libc.abort, None)
    sys.exit(0)


def wait_in_a_finally():
    try:
        parse_labels()
    finally:
        dist.barrier()


def decode():
    ctypes.string_at(0)


def outlive_a_child_s_segfault():
    if os.fork() == 0:
        decode()
    os.wait()
    print("The child has died", file=sys.stderr)
    os.kill(os.getpid(), 9)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return decode()


def load_a_bad_sample():
    list(torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context=os.environ.get("WORKERS")))


def call_another_collective():
    dist.all_reduce(torch.zeros(4096))


def train(rank=None):
    if rank is None:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=2)
    fault, is_guilty = sys.argv[1], dist.get_rank() == 1
    layers = [torch.nn.Linear(4, 4) for _ in range(1 + (is_guilty and fault == "another_model"))]
    model = torch.nn.Sequential(*layers)
    if os.environ.get("TORCH_DISTRIBUTED_DEBUG") != "DETAIL":  # with it, torch 2.13's DDP has a segfault of its own
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(10_000):
        is_now = is_guilty and step == 30
        if is_now and fault in globals():
            globals()[fault]()
        dist.all_reduce(torch.zeros({"more": 96, "less": 24}.get(fault, 48) if is_now else 48))
        model(torch.ones(4)).sum().backward()
        optimizer.step()
        time.sleep(0.05)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if "STORE" in os.environ:
        torch.multiprocessing.spawn(train, nprocs=2)
    else:
        train()
