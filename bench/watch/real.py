"""Real jobs that slow down, and real jobs that stay healthy.

A slowdown of 10% on one rank begins after 30 s of healthy steps of 0.1 s or 0.5 s. Healthy jobs run for an hour, with
steps of 0.1 to 1.5 s, batches that vary by 10% to 50%, checkpoints of 1 to 12 s, and evaluations.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.watch.running import is_explained, plant, watched

DETECTED_SECONDS, EXPLAINED_SECONDS = 10, 30
LEARNING_SECONDS = 30  # of healthy steps before a fault
# The fault, its rank, the healthy step in seconds, and the right cause.
SLOWDOWNS = [
    (fault, rank, step, cause)
    for step in ("0.1", "0.5")
    for fault, rank, cause in [("decode_slowly", 1, "DataLoading"), ("log_slowly", 0, "Host")]
]
HEALTHY = [
    {"STEP": "0.1", "UNEVEN": "0.1", "SAVE_EVERY": "400", "EVALUATE_EVERY": "900"},
    {"STEP": "0.2", "UNEVEN": "0.5", "SAVE_EVERY": "50", "SAVE_SECONDS": "1", "WORKERS": "1"},
    {"STEP": "0.5", "UNEVEN": "0.2", "SAVE_EVERY": "300", "SAVE_SECONDS": "12", "EVALUATE_EVERY": "200"},
    {"STEP": "1.5", "UNEVEN": "0.3", "SAVE_EVERY": "40", "EVALUATE_EVERY": "100"},
]


def _slow_down(root: Path, fault: str, rank: int, step: str, cause: str) -> tuple[bool, float, float]:
    with watched(root / f"{fault}-{step}", 2, STEP=step, LOSS="0.1") as run:
        run.await_state("Starting", "Healthy")
        time.sleep(LEARNING_SECONDS)
        plant(run.control, fault, rank)
        try:
            _, detected = run.await_incident()
            incident, explained = run.await_incident(is_explained)
        except AssertionError:
            print(f"MISSED {fault} in steps of {step} s", flush=True)
            return False, float("inf"), float("inf")
    found = incident.get("rank"), incident.get("cause"), incident.get("where", {}).get("function")
    is_right = found == (rank, cause, fault)
    print(f"{'right' if is_right else 'WRONG'} {detected:.1f} s, {explained:.1f} s: {incident['verdict']}", flush=True)
    return is_right, detected, explained


def slowdowns(root: Path) -> bool:
    with ThreadPoolExecutor(2) as pool:
        right, detected, explained = zip(*pool.map(lambda case: _slow_down(root, *case), SLOWDOWNS), strict=True)
    print(f"Slowdowns of 10%: {sum(right)} of {len(right)} with the right rank, cause and function")
    for name, times in ("Detected", detected), ("Explained", explained):
        print(f"{name} after {statistics.median(times):.1f} s at the median, {max(times):.1f} s at worst")
    return all(right) and max(detected) <= DETECTED_SECONDS and max(explained) <= EXPLAINED_SECONDS


def healthy(root: Path, minutes: float) -> bool:
    def watch(number: int) -> int:
        with watched(root / f"healthy-{number}", 2, **HEALTHY[number]) as run:
            run.await_state("Starting", "Healthy")
            time.sleep(60 * minutes)
            [job], incidents = run.status["jobs"], run.incidents
        print(HEALTHY[number], job["state"], *(one["verdict"] for one in incidents), sep="\n  ", flush=True)
        return len(incidents) + (job["state"] != "Healthy" and not incidents)

    with ThreadPoolExecutor(len(HEALTHY)) as pool:
        false = sum(pool.map(watch, range(len(HEALTHY))))
    print(f"{false} false incidents in {len(HEALTHY)} jobs of {minutes:g} minutes each")
    return not false
