"""Small traces whose answers are known, in milliseconds."""

import io
import json

from rankscope.trace.summarise import summarise

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def event(category, name, start, length, tid=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": tid,
        "ts": start * 1e3,
        "dur": length * 1e3,
        "args": args,
    }


def cpu_steps(steps=4, micro_batches=1, optimizers=("AdamW",)):
    """Each micro-batch has 2 of loading, 3 forward and 5 backward; then 7 of waiting, 1 an optimizer, 4 of Python."""
    events, now = [], 0
    for _ in range(steps):
        for _ in range(micro_batches):
            events += [event("user_annotation", LOADER, now, 2), event("cpu_op", "aten::stack", now + 1, 1)]
            events += [event("user_annotation", "DistributedDataParallel.forward", now + 2, 3)]
            events += [event("cpu_op", "aten::linear", now + 2, 3), event("cpu_op", BACKWARD, now + 5, 5)]
            events += [event("cpu_op", "aten::mm", now + 5, 5)]
            now += 10
        events += [
            event("user_annotation", "gloo:all_reduce", now - 2, 9, tid=2),
            event("cpu_op", "aten::add", now, 7, tid=2),
        ]
        now += 7 + 4
        for optimizer in optimizers:
            events.append(event("user_annotation", f"Optimizer.step#{optimizer}.step", now, 1))
            now += 1
    return events


def summary_of(events, **metadata):
    return summarise(io.BytesIO(json.dumps({"traceEvents": events, **metadata}).encode()))


def in_ms(step):
    return [round(value / 1000, 2) for value in step.phases.values]
