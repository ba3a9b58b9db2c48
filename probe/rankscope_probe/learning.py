"""Runs of steps that teach nothing: a GradScaler skips their updates, or their loss is not finite.

A slow job is looked at in every step. A quick one is looked at in a few, which are the same on all ranks.
"""

from __future__ import annotations

import ctypes
import sys
from collections import deque
from contextlib import suppress
from time import time
from types import FrameType
from typing import Any, Callable

from . import graphs, hooks, shield
from .scalars import Scalars
from .steps import OPTIMIZER, Source

_HOST_SECONDS, _DEVICE_SECONDS = 0.05, 0.4  # at least, for each look at a number there
_LISTED_LOOKS = 3  # a shorter run is no news
_KEPT_RUNS = 2
_KEPT_LOOKS = 256  # more than a step has
_float_at = ctypes.c_float.from_address


class Runs:
    """Of bad steps in a row. A step is bad if any look in it was, as with gradients that are accumulated."""

    def __init__(self) -> None:
        self.has_looked = False
        self.is_well = False  # it has looked, and no run is open
        self.good_steps: deque[int] = deque(maxlen=_KEPT_LOOKS)  # one for each good look
        self._open: dict[str, Any] | None = None
        self._good: tuple[int, float] | None = None  # a step since, which may yet turn out bad
        self._ended: deque[dict[str, Any]] = deque(maxlen=_KEPT_RUNS)

    def add(self, step: int, began: float, is_bad: bool) -> None:
        self.has_looked, run = True, self._open
        if run and (good := self._good) and step > good[0]:
            if run["looks"] >= _LISTED_LOOKS:
                self._ended.append({**run, "end": good[1]})
            run = self._open = self._good = None
        if not is_bad:
            self.good_steps.append(step)
            if run and step > run["lastStep"]:
                self._good = step, began
        elif run is None:
            good_step = max((good for good in self.good_steps if good < step), default=-1)
            self._open = {"start": began, "goodStep": good_step, "firstStep": step, "lastStep": step, "looks": 1}
        elif step > run["lastStep"]:
            self._open, self._good = {**run, "lastStep": step, "looks": run["looks"] + 1}, None
        self.is_well = self._open is None

    def listed(self, is_final: bool = False) -> list[dict[str, Any]]:
        """The last step of a process can no longer turn out bad."""
        run, good = self._open, self._good
        if run and good and is_final:
            run = {**run, "end": good[1]}
        return [*self._ended.copy(), *([run] if run and run["looks"] >= _LISTED_LOOKS else [])]


class Learning:
    def __init__(self, torch: Any, sources: dict[int, Source], is_profiled: Callable[[], bool]) -> None:
        self.source: Source | None = None  # of the steps, while the job is watched
        self.is_watched = False
        self.skipped_at = 0.0
        self.last_pass: tuple[int, float] | None = None  # the step and the time of the latest backward pass
        self.first_pass_at = 0.0  # of those since this was set to 0
        self._losses, self._updates = Runs(), Runs()
        self._torch, self._sources, self._is_profiled = torch, sources, is_profiled
        self._tensor, self._float32 = torch and torch.Tensor, torch and torch.float32
        self._scalars: Scalars | None = None
        self._has_failed = False
        self._mask = 0  # a step is looked at if its number has none of these bits
        self._rare_mask = 0  # for a scaler's flag, which need not tell the ranks apart
        self._passes = 0  # that were looked at since the mask was set
        self._counted = 0, 0.0  # the step and the time then
        self._calls: dict[int, int] = {}  # of each optimizer, at its scaler's last update
        self._attempts, self._updated_at = 0, 0.0

    # The hooks.

    def before_backward(self, call: FrameType) -> None:
        """`call` is torch's; that of `grad` has no `tensors`. A pass of a pipeline's early stage has no scalar."""
        if not (source := self.source):
            return
        self.last_pass = step, now = source.calls // source.every, time()
        self.first_pass_at = self.first_pass_at or now
        if step & self._mask:
            return
        self._passes += 1
        if type(tensors := call.f_locals.get("tensors")) is not tuple or len(tensors) != 1:
            return
        loss, losses = tensors[0], self._losses
        # Nearly every look finds a finite float32 on the host. Each further call would cost microseconds.
        if losses.is_well and type(loss) is self._tensor and loss.is_cpu and loss.dtype is self._float32:
            try:
                if not loss.ndim and (address := loss.data_ptr()) and not _float_at(address).value * 0:
                    losses.good_steps.append(step)
                    return
            except RuntimeError:  # it has no storage
                return
        self._read(loss, self._loss_read, (step, source.times[-1]))

    def scaler_updated(self, states: dict[int, Any]) -> None:
        """`states` has what the scaler knows of each optimizer in this step, by its id."""
        now, sources, source = time(), self._sources, self.source
        began, self._updated_at = self._updated_at or now, now
        step, self._attempts = self._attempts, self._attempts + 1
        counts, applied, skipped = self._calls, None, 0
        for key, state in states.items():
            optimizer = sources.get(key)
            if optimizer and optimizer.calls != counts.get(key):
                applied, counts[key] = state, optimizer.calls
            elif state["stage"].name != "STEPPED":
                continue
            elif optimizer:  # it is a step all the same, and no hang
                hooks.optimizer_stepped(key)
                skipped, counts[key] = skipped + 1, optimizer.calls
            else:
                applied = state
        if not self.is_watched:
            return
        updates = self._updates
        if skipped and not applied:
            if updates.is_well:
                updates.good_steps.append(step - 1)
            updates.add(step, began, is_bad=True)
        elif applied and not (source and step & (self._rare_mask if updates.is_well else self._mask)):
            # A fused optimizer skips inside its kernel, and one that has never stepped has no count.
            for found in list(applied["found_inf_per_device"].values())[:1]:
                self._read(found, self._check_read, (step, began))

    def _read(self, tensor: Any, listener: Any, about: tuple[int, float]) -> None:
        if self._has_failed or graphs.capturing:
            return
        try:
            scalars = self._scalars = self._scalars or Scalars(self._torch)
            if scalars.uses_a_device and self._is_profiled():  # a trace would show the copy as the job's
                return
            if scalars.pending:
                scalars.collect()
            scalars.read(tensor, listener, about)
        except Exception as error:
            if shield.is_the_job_s(error):
                raise
            self._has_failed = True

    def _loss_read(self, about: tuple[int, float], is_finite: bool, is_zero: bool) -> None:
        self._losses.add(*about, not is_finite)

    def _check_read(self, about: tuple[int, float], is_finite: bool, is_zero: bool) -> None:
        self._updates.add(*about, not is_zero)
        self.skipped_at = self.skipped_at if is_zero else time()

    # For the probe's own thread.

    def follow(self, source: Source | None, is_watched: bool, now: float) -> None:
        """In a long evaluation the steps are a loader's for a while, and the optimizer's are still the ones."""
        self.is_watched, source = is_watched, source if is_watched else None
        if source is None or source.kind == OPTIMIZER or self.source is None or self.source.kind != OPTIMIZER:
            if source is not self.source and source and self.source:
                self._losses = Runs()
            self.source = source
        if (source := self.source) is None or not (period := source.usual_seconds if self._is_due(now) else None):
            return
        (steps, _), passes, self._passes = self._counted, self._passes, 0
        self._counted = source.step, now
        looks = max(1.0, passes * (self._mask + 1) / max(source.step - steps, self._mask + 1))
        is_on_a_device = self._scalars and self._scalars.uses_a_device
        stride = round(looks) * (_DEVICE_SECONDS if is_on_a_device else _HOST_SECONDS) / period
        self._mask, self._rare_mask = _mask_for(stride), _mask_for(max(stride, _DEVICE_SECONDS / period))

    def _is_due(self, now: float) -> bool:
        return self.source is not None and (now - self._counted[1] > 5 or self.source.step < 32)

    def report(self, is_final: bool) -> dict[str, Any]:
        if self._has_failed or not self.is_watched or not (self._losses.has_looked or self._updates.has_looked):
            return {}
        return {"losses": self._losses.listed(is_final), "updates": self._updates.listed(is_final)}


def _mask_for(steps: float) -> int:
    return (1 << min(int(steps), 1 << 16).bit_length()) - 1


current: Learning | None = None


class _ScalerStates:
    """A GradScaler replaces its `_per_optimizer_states` at the end of `update`. One that is disabled has none."""

    def __get__(self, scaler: Any, owner: Any = None) -> Any:
        if scaler is None or "_per_optimizer_states" not in scaler.__dict__:
            raise AttributeError(f"{owner.__name__!r} object has no attribute '_per_optimizer_states'")
        return scaler.__dict__["_per_optimizer_states"]

    def __set__(self, scaler: Any, states: Any) -> None:
        own = scaler.__dict__
        earlier, own["_per_optimizer_states"] = own.get("_per_optimizer_states"), states
        if not hooks.is_being_compiled() and earlier and current and not graphs.capturing:
            try:
                current.scaler_updated(earlier)
            except Exception as error:  # a subclass may keep other things there
                if shield.is_the_job_s(error):
                    raise


def watch_scalers() -> None:
    """From the start, since a hook that came later would make torch.compile compile again."""
    for name in ("torch.amp.grad_scaler", "torch.cuda.amp.grad_scaler"):  # the second before torch 2.3
        with suppress(LookupError, AttributeError):
            sys.modules[name].GradScaler._per_optimizer_states = _ScalerStates()
            return
