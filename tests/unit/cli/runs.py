"""Made-up traces, and a bucket in memory that holds a run of them."""

import gzip
import hashlib
import json

from rankscope.client.fetch.remote import RemoteRun
from rankscope.records.analysis import Analysis
from rankscope.records.outcomes import Outcome
from rankscope.report import render
from rankscope.storage.manifest import Artifact, Manifest, PodEntry, RankSource
from tests.unit.core.client.test_download import RUN, Bucket


def trace(load=1000, wait=1000, name="aten::mm", start=0, **header):
    """Ten steps of DDP on a CPU."""
    parts = [
        ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", load),
        ("cpu_op", name, 10000),
        ("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 20000),
        ("user_annotation", "gloo:all_reduce", wait),
        ("user_annotation", "Optimizer.step#SGD.step", 2000),
    ]
    events, now = [], start
    for category, title, us in parts * 10:
        thread = 8 if title.startswith("gloo") else 7
        events.append({"ph": "X", "cat": category, "name": title, "pid": 7, "tid": thread, "ts": now, "dur": us})
        now += us
    events += [{"ph": phase, "cat": "fwdbwd", "name": "f", "id": 1, "pid": 7, "tid": 7, "ts": start} for phase in "sf"]
    events.append({"ph": "M", "name": "process_labels", "pid": 7, "tid": 0, "args": {"labels": "CPU"}})
    return json.dumps(header | {"traceEvents": events}).encode()


def slow_job():
    """Rank 1 of 3 loads slowly."""
    return [trace(wait=31000), trace(load=31000), trace(wait=31000)]


def remote(traces, offsets=None, run="run-1", damaged=()):
    """A run with a pod for each trace."""
    files = {
        f"pods/train-{rank}/trainer-7.pt.trace.json.gz": data if data[:2] == b"\x1f\x8b" else gzip.compress(data)
        for rank, data in enumerate(traces)
    }

    def listed(path, data, **about):
        return Artifact(path=path, bytes=len(data), sha256=hashlib.sha256(data).hexdigest(), **about)

    artifacts, pods = [], []
    for rank, (path, data) in enumerate(files.items()):
        about = {"rank": rank, "rank_source": RankSource.ENVIRONMENT, "damaged": rank in damaged}
        artifacts.append(listed(path, data, pod=f"train-{rank}", collector="torch", **about))
        about = {"uid": "", "image": "", "outcome": Outcome.CAPTURED, "message": "", "node": f"gpu-{rank}"}
        pods.append(PodEntry(pod=f"train-{rank}", clock_offset_seconds=offsets and offsets[rank], **about))
    made = {"report.html": render("run", Analysis("fine", []), [], list(files)).encode(), "analysis.json": b"{}"}
    derived = [listed(path, data, pod=None, collector="rankscope") for path, data in made.items()]
    about = {"namespace": "ml", "name": "first", "run": run, "phase": "Succeeded", "message": ""}
    manifest = Manifest(**about, spec={}, window={}, versions={}, pods=pods, artifacts=artifacts, derived=derived)
    files |= made | {"manifest.json": manifest.encode()}
    return RemoteRun(Bucket({RUN.key(path): data for path, data in files.items()}), RUN, manifest)
