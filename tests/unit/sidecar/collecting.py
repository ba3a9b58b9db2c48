"""Run one collector with no controller, into a bucket in memory."""

import asyncio
import hashlib
import importlib
import time

from rankscope.api.collectors import Collectors
from rankscope.records.protocol import Plan
from rankscope.storage.location import is_safe_name
from rankscope_sidecar.capture import Capture


class Collecting:
    def __init__(self, collector, options=None, notes=None, **plan):
        chosen = Collectors.model_validate({collector: options or {}}).chosen()
        plan = {"run": "run-1", "seconds": 0.2, "warmup": 0, "pod": "pod-0"} | plan
        self.stored, self.on_upload = {}, lambda name: None
        self.capture = Capture(
            collector=collector,
            plan=Plan(start=time.time(), collectors=chosen, **plan),
            start=time.time(),
            kineto=None,
            uploader=self,
            terminating=asyncio.Event(),
            window_closed=lambda at: None,
            alive=lambda: asyncio.sleep(0),
            notes={} if notes is None else notes,
            save=lambda: None,
        )

    async def send(self, name, source):
        assert is_safe_name(name)
        self.stored[name] = data = b"".join(source())
        self.on_upload(name)
        return len(data), hashlib.sha256(data).hexdigest()

    def collect(self):
        return importlib.import_module(f"rankscope_sidecar.collectors.{self.capture.collector}").collect(self.capture)

    def run(self):
        self.result = asyncio.run(self.collect())
        self.outcomes = [problem.outcome for problem in self.result.problems]
        self.told = " ".join([*(problem.detail for problem in self.result.problems), *self.result.warnings])
        return self
