"""The doctor's training job. It is run by its path, and imports only torch. Its options are in its FOLDER/job.json.

Its phases are matrix products of a known length, which take about 50 MiB beside CUDA's context. It never waits for the
GPU while it trains, so any wait in its trace is the probe's. It ends when FOLDER/stop appears, and leaves facts.json.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

SECONDS = {"forward": 0.03, "backward": 0.05, "optimizer": 0.02}
_WIDTH = 2048
_FAULT_STEP = 40
_SLOW_SECONDS = 0.8  # two steps, even of four ranks that take turns on one GPU
_LONGEST_SECONDS = 300.0  # in case the doctor is killed
_STUCK_CYCLES = 3 * 10**11  # a few minutes


class Gpu:
    """All that needs a real one. It takes the last, so that a stray context would show on the first."""

    compile_options = {"mode": "reduce-overhead"}

    def __init__(self, product_seconds: float) -> None:
        self.device = torch.device("cuda", torch.cuda.device_count() - 1)
        torch.cuda.set_device(self.device)
        if "WORLD_SIZE" in os.environ:
            # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
            torch.distributed.init_process_group("nccl")
        self._product_seconds = product_seconds
        self._factor, self._product = torch.randn(2, _WIDTH, _WIDTH, device=self.device)
        self._small = torch.zeros(1, device=self.device)

    def work(self, seconds: float) -> None:
        for _ in range(max(1, round(seconds / self._product_seconds))):
            torch.mm(self._factor, self._factor, out=self._product)

    def launch(self) -> None:
        self._small.add_(1)

    def stick(self) -> None:
        torch.cuda._sleep(_STUCK_CYCLES)

    def run_out_of_memory(self) -> None:
        total = torch.cuda.get_device_properties(self.device).total_memory
        torch.empty(64 * total, dtype=torch.uint8, device=self.device)

    def fail_an_assertion(self) -> None:
        self._small[torch.full((1,), 5, device=self.device)]


def _least_seconds(action: Callable[[], None], times: int) -> float:
    """Of one call, in the fastest of several rounds."""
    rounds = []
    for _ in range(15):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(times):
            action()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - began) / times)
    return min(rounds)


def describe(gpu: Gpu) -> dict[str, Any]:
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return {
        "name": properties.name,
        "index": torch.cuda.current_device(),
        "count": torch.cuda.device_count(),
        "uuid": str(getattr(properties, "uuid", "")),
        "total_mib": properties.total_memory >> 20,
        "is_nvidia_s": bool(torch.version.cuda),
        "product_seconds": _least_seconds(lambda: gpu.work(0), 10),
    }


def _as_a_graph(step: Callable[[], None]) -> Any:
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(warming)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def _make_a_step(gpu: Gpu, mode: str, slowness: int) -> Callable[[], None]:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)).to(gpu.device)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=1e-6), torch.ones(8, 64, device=gpu.device)
    update, phase = optimizer.step, torch.autograd.profiler.record_function

    def work(name: str) -> None:
        gpu.work(slowness * SECONDS[name])

    if mode == "compile":
        model = torch.compile(model, **gpu.compile_options)
        update = torch.compile(update, backend="eager")  # The probe's hooks meet the same tracer with any backend.
    else:
        optimizer.register_step_pre_hook(lambda *_: work("optimizer"))

    def step() -> None:
        with phase("forward"):
            optimizer.zero_grad()
            loss = model(inputs).sum()
            work("forward")
        loss.register_hook(lambda _: work("backward"))
        with phase("backward"):
            loss.backward()
        with phase("optimizer"):
            update()

    return _as_a_graph(step) if mode == "graph" else step


def decode_a_batch(batch: Any) -> None:
    time.sleep(_SLOW_SECONDS)


def write_metrics() -> None:
    time.sleep(_SLOW_SECONDS)


def wait_for_a_file() -> None:
    time.sleep(_LONGEST_SECONDS)


def train(gpu: Gpu, folder: Path, mode: str = "", fault: str = "", steps: int = 10**9) -> dict[str, Any]:
    """The last rank has the fault."""
    slowness = 2 if fault == "stuck" else 1  # Steps of 0.11 s or less lack the marks that show whose GPU has stopped.
    fault = fault if int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1 else ""
    of_the_gpu = {"stuck": gpu.stick, "memory": gpu.run_out_of_memory, "assertion": gpu.fail_an_assertion}
    mishap = wait_for_a_file if fault == "waiting" else of_the_gpu.get(fault)
    before = _least_seconds(gpu.launch, 500)
    step = _make_a_step(gpu, mode, 3 if fault == "kernels" else slowness)
    loader = torch.utils.data.DataLoader(range(steps), collate_fn=decode_a_batch if fault == "loader" else None)
    deadline = time.monotonic() + _LONGEST_SECONDS
    for number, _ in enumerate(range(steps) if mode == "graph" else loader):
        step()
        if mode == "graph":  # A replay is one launch, so the host would otherwise be minutes ahead.
            torch.cuda.synchronize()
        if fault == "host":
            write_metrics()
        if mishap and number == _FAULT_STEP:
            mishap()
        if (folder / "stop").exists() or time.monotonic() > deadline:
            break
    counters = sys.modules["torch._dynamo.utils"].counters if mode == "compile" else {}
    return {
        "launch_seconds": [before, _least_seconds(gpu.launch, 500)],
        "contexts": list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count()))),
        "compiler": {name: dict(counts) for name, counts in counters.items()},
    }


def main(kind: type[Gpu] = Gpu) -> None:
    folder = Path(sys.argv[1])
    options = json.loads((folder / "job.json").read_text())
    facts: dict[str, Any] = {"torch": torch.__version__, "is_built_for_one": torch.backends.cuda.is_built()}
    if kind is not Gpu or torch.cuda.is_available():
        gpu = kind(options.pop("product_seconds", 1.0))
        facts |= describe(gpu) if options.pop("describe", False) else train(gpu, folder, **options)
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
