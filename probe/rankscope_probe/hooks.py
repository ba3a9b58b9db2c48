"""Where torch calls the probe.

No hook stays on the stack while the job's code runs, so tracebacks and warnings read as they do without the probe.
"""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from time import time
from typing import Any, Callable, Protocol

from . import graphs, turning_points
from .device_line import DeviceLine
from .device_steps import BATCH, OPTIMIZER, REQUEST
from .steps import Source


class Listener(graphs.Listener, Protocol):
    """The probe of this process."""

    is_launcher: bool

    def optimizer_met(self, optimizer: Any) -> None: ...
    def optimizer_stepped(self, key: int) -> None: ...
    def is_capturing_a_graph(self) -> bool: ...
    def batch_requested(self) -> None: ...
    def batch_delivered(self, key: int) -> None: ...
    def collective_called(self) -> None: ...
    def loader_started(self) -> None: ...
    def profiler_starts(self) -> None: ...
    def profiler_stopped(self) -> None: ...


probe: Listener | None = None
# The known sources, while there is no capture. A step leaves the caches cold, so each call costs microseconds.
only_counted: dict[int, Source] = {}
is_being_compiled: Callable[[], bool] = bool  # true only in code that torch.compile is tracing
check_tensor: Any = None  # torch's own
device: DeviceLine | None = None  # while it takes the marks, in place of the lists of the host's times
wants_an_optimizer = True  # the next one that steps
before_the_next_update: Callable[[], None] | None = None  # called once, on the training thread
batches_wanted: set[int] = set()  # the keys of the loaders whose next batch is looked at
look_at_a_batch: Any = None
_counts_collectives = False
_mark_collective: Any = None  # set while the job is watched
optimizers: deque[float] = deque(maxlen=512)  # when each of their steps began, in that time
batch_requests: deque[float] = deque(maxlen=2048)  # and when a loader was asked for a batch
_timing_loaders: set[str] = set()  # for whom


def optimizer_stepped(key: int) -> None:
    if is_being_compiled():
        return
    if graphs.capturing and probe and probe.is_capturing_a_graph():
        graphs.note_an_optimizer(key)
    elif source := only_counted.get(key):
        source.calls += 1
        source.times.append(time())
        if (line := device) and source is line.source:
            line.stepped(source.calls)
    elif probe:
        probe.optimizer_stepped(key)


def _before_optimizer_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    """It is there from the start, since a hook that came later would make torch.compile compile the step again."""
    global before_the_next_update
    if is_being_compiled():
        return
    if wants_an_optimizer and probe and not graphs.capturing:
        probe.optimizer_met(optimizer)
    if (call := before_the_next_update) and not graphs.capturing:
        before_the_next_update = None
        call()
    if line := device:
        if OPTIMIZER in line.kinds:
            line.mark(OPTIMIZER)
    elif _mark_collective:
        optimizers.append(time())


def _after_optimizer_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    optimizer_stepped(id(optimizer))


def _before_collective(param: Any, param_name: str) -> None:
    check_tensor(param, param_name)
    if not is_being_compiled() and probe:
        probe.collective_called()


class _LoaderName:
    """A loader's iterator reads its `_profile_name` when it is asked for a batch. It is set only while timed."""

    def __get__(self, iterator: Any, owner: Any = None) -> Any:
        if iterator is None:
            return self
        if probe:
            probe.batch_requested()
            if line := device:
                if REQUEST in line.kinds:
                    line.mark(REQUEST)
            elif _mark_collective:
                batch_requests.append(time())
        if "_profile_name" not in vars(iterator):
            raise AttributeError("_profile_name")
        return vars(iterator)["_profile_name"]

    def __set__(self, iterator: Any, name: str) -> None:
        vars(iterator)["_profile_name"] = name


class _LoaderCount:
    """It raises its `_num_yielded` when it has the batch. With no `__get__` here, it reads its own attribute."""

    def __set__(self, iterator: Any, count: int) -> None:
        own = iterator.__dict__
        is_the_next = own.get("_num_yielded") == count - 1
        own["_num_yielded"] = count
        if not is_the_next:
            return
        if count == 1:
            turning_points.first_batch_came()
        if (line := device) and BATCH in line.kinds:
            line.mark(BATCH)
        if (key := -id(own.get("_dataset"))) in batches_wanted and not is_being_compiled():
            batches_wanted.discard(key)
            look_at_a_batch(key, own, sys._getframe(1))
        if source := only_counted.get(key):
            source.calls += 1
            source.times.append(time())
            if line and source is line.source:
                line.stepped(source.calls)
        elif probe:
            probe.batch_delivered(key)


def install(torch: Any, listener: Listener) -> None:
    """A torch that lacks one of these places still gets the other hooks, except for the one that keeps it safe."""
    global probe, is_being_compiled
    _watch_the_job_s_profiler(torch.autograd.profiler, listener)
    probe = listener
    with suppress(AttributeError):
        is_being_compiled = torch._utils.is_compiling
    with suppress(AttributeError):
        is_being_compiled = torch.compiler.is_dynamo_compiling
    with suppress(AttributeError):
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_after_optimizer_step)
        sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(_before_optimizer_step)
    with suppress(AttributeError):
        _watch_loaders(torch.utils.data.dataloader, listener)
    graphs.watch(torch, listener, optimizer_stepped)
    watch_collectives(True)
    if "torch._dynamo" in sys.modules:
        survive_compilation(torch)


def watch_collectives(wanted: bool) -> None:
    global _counts_collectives
    _counts_collectives = wanted
    _hook_collectives()


def mark_collectives(hook: Any) -> None:
    """It is called only while they are not counted."""
    global _mark_collective
    _mark_collective = hook
    _hook_collectives()


def _hook_collectives() -> None:
    """Every collective checks its tensor through this function, and torch.compile traces none of those calls."""
    global check_tensor
    module: Any = sys.modules.get("torch.distributed.distributed_c10d")
    check_tensor = check_tensor or getattr(module, "_check_single_tensor", None)
    if check_tensor:
        module._check_single_tensor = _before_collective if _counts_collectives else _mark_collective or check_tensor


def time_loaders(torch: Any, wanted: bool, for_whom: str = "capture") -> None:
    (_timing_loaders.add if wanted else _timing_loaders.discard)(for_whom)
    with suppress(AttributeError):
        iterators = torch.utils.data.dataloader._BaseDataLoaderIter
        if _timing_loaders:
            iterators._profile_name = _LoaderName()
        else:
            del iterators._profile_name


def _watch_loaders(dataloader: Any, listener: Listener) -> None:
    create_fetcher = dataloader._DatasetKind.create_fetcher

    class CreateFetcher:
        """A worker looks this up as it starts."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            listener.loader_started()
            return create_fetcher

    dataloader._BaseDataLoaderIter._num_yielded = _LoaderCount()
    dataloader._DatasetKind.create_fetcher = CreateFetcher()


def _watch_the_job_s_profiler(profiler: Any, listener: Listener) -> None:
    def starting(function: Any) -> Any:
        def start(*args: Any, **kwargs: Any) -> Any:
            listener.profiler_starts()
            return function(*args, **kwargs)

        return start

    disable = profiler._disable_profiler

    def stop(*args: Any, **kwargs: Any) -> Any:
        try:
            return disable(*args, **kwargs)
        finally:
            listener.profiler_stopped()

    profiler._prepare_profiler = starting(profiler._prepare_profiler)
    profiler._enable_profiler = starting(profiler._enable_profiler)
    profiler._disable_profiler = stop


def survive_compilation(torch: Any) -> None:
    """Have a compiled step call `optimizer_stepped` after its graph, and keep the compiler out of the probe's code."""
    with suppress(AttributeError):
        sys.modules["torch._dynamo"].config.reorderable_logging_functions.add(optimizer_stepped)
    skip = sys.modules["torch._dynamo.eval_frame"].skip_code
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    owners = [*modules, *(member for module in modules for member in vars(module).values() if isinstance(member, type))]
    for owner in owners:
        for function in list(vars(owner).values()):
            if str(getattr(function, "__module__", "")).startswith(f"{__package__}.") and hasattr(function, "__code__"):
                skip(function.__code__)
