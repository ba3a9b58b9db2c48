"""Rank 0 notes each time that it turns to something else. Import this first."""

import json
import os
import time

IS_FIRST_ATTEMPT = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"


def turns_to(part, step=None):
    if os.environ["RANK"] == "0":
        with open("clock.jsonl", "a") as file:
            print(json.dumps([time.time(), part, step]), file=file)


def fail_once(step, at):
    if IS_FIRST_ATTEMPT and step == at and os.environ["RANK"] == "0":
        turns_to("Restarting")
        raise RuntimeError("uncorrectable ECC error")


def join():
    """Each attempt has its own keys, so that none finds the addresses of dead ranks."""
    import torch.distributed as dist

    store, rank, size = next(dist.rendezvous("env://"))
    attempt = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=attempt, rank=rank, world_size=size)


turns_to("Starting")
