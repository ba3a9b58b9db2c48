"""Prints the shares that ml-goodput-measurement gives a job. It runs in a Python that has that package.

The recorder gets a call for each of the job's own marks, with its time. A list stands in for Cloud Logging.
"""

import json
import sys
import tempfile
from datetime import UTC, datetime
from itertools import pairwise

from ml_goodput_measurement import goodput

OURS = {
    "TPU_INITIALIZATION": "Starting",
    "TRAINING_PREP": "Starting",
    "PROGRAM_STARTUP": "Compiling",
    "UNPRODUCTIVE_CHECKPOINT_SAVE_TIME": "Checkpointing",
    "WASTED_PROGRESS_FROM_DISRUPTION": "Redone",
    "INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION": "Restarting",
}


class Log(list):
    write_cloud_logging_entry = list.append

    def read_new_entries(self, *_):
        return list(self), (datetime.now(UTC), "last"), []


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


marks, since, until = json.load(sys.stdin)
recorder = goodput.GoodputRecorder("job", "log", logging_enabled=True, cloud_logger=(log := Log()))
for (start, part, step), (end, _, _) in pairwise([*marks, (until, "", None)]):
    if part == "Starting":
        recorder.record_job_start_time(at(start if log else since))
        recorder.record_training_preparation_start_time(at(start if len(log) > 1 else since))
        recorder.record_training_preparation_end_time(at(end))
    elif part in ("Training", "Compiling"):
        recorder.record_step_start_time(step, at(start))
    elif part == "Evaluating":
        recorder.record_custom_badput_event_start_time(at(start), part)
        recorder.record_custom_badput_event_end_time(at(end), part)
    elif part == "Checkpointing":
        timing = {
            "checkpoint_manager_blocking_start_time": start,
            "checkpoint_manager_blocking_duration_secs": end - start,
        }
        recorder.record_checkpoint_save_stats(step=step, directory="gs://none", synchronous=True, **timing)
recorder.record_job_end_time(at(until))
with tempfile.TemporaryDirectory() as folder:
    calculator = goodput.GoodputCalculator("job", "log", cloud_logger=log, cache_dir=folder, min_step_time=0)
    good, bad, _ = calculator.get_job_goodput(include_badput_breakdown=True)
shares = {"Training": good}
for kind, percent in bad.items():
    part = "Evaluating" if isinstance(percent, dict) else OURS.get(kind.name, "Other")
    shares[part] = shares.get(part, 0) + (sum(percent.values()) if isinstance(percent, dict) else percent)
print(json.dumps(shares))
