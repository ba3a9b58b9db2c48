"""What a job's ledger says that it has lost, in one list, and what to do about each loss. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

from rankscope.api.job_report import Checkpoints, Loss, Price, Restart
from rankscope.api.status import CodePlace
from rankscope.api.watch import Incident, IncidentType
from rankscope.messages.phrases import lasting, percent
from rankscope.messages.wording import count
from rankscope.records import phases
from rankscope.records.frame import Frame
from rankscope.records.phases import CHECKPOINTING, REDONE, TRAINING
from rankscope.run.decisions.status import moment
from rankscope.watch.ledger import WASTED, JobLedger, Spent, StepLoss

_LEAST_SHARE = 0.001  # of the job's time
_LEAST_SAVE_SECONDS = 0.1  # a quicker one is not timed
_GOOD_ENOUGH = 0.002  # of the steps' time: the formula is no more exact than this
_SAME_CRASH_SECONDS = 60.0

# What each part is, and what to do about it.
_PARTS = {
    phases.QUEUED: (
        "waiting for its pods to start",
        "Check its queue and its quota, and pull its image ahead of time.",
    ),
    phases.STARTING: (
        "starting, before the first step",
        "Prepare indexes and downloads ahead of time, and load weights from a local disk.",
    ),
    phases.COMPILING: (
        "compiling",
        "Keep TORCHINDUCTOR_CACHE_DIR or JAX_COMPILATION_CACHE_DIR on a lasting volume, and find recompiles with "
        "TORCH_LOGS=recompiles or JAX_EXPLAIN_CACHE_MISSES=1.",
    ),
    phases.EVALUATING: ("evaluating", "Evaluate less often or on less data, or in another job from the checkpoints."),
    CHECKPOINTING: (
        "writing checkpoints",
        "Write them in the background, as torch.distributed.checkpoint.async_save and Orbax do, or to faster storage.",
    ),
    REDONE: ("steps that a restart threw away", "Save checkpoints more often, and one more on SIGTERM."),
    WASTED: (
        "steps that taught it nothing",
        "Check the data, the learning rate and the precision. Unless it has recovered, resume it from a checkpoint "
        "before its WastedSteps began.",
    ),
    phases.HUNG: ("hung", "Fix the line at which it hung, and give its collectives a shorter timeout."),
    phases.RESTARTING: (
        "down, between a failure and the next start",
        "If new pods are made, restart the ranks in place, as torchrun's --max-restarts does. Keep a spare node.",
    ),
    phases.WAITING: (
        "waiting for another role or a service",
        "Overlap that work with training, shorten its longest answers, or move GPUs to it.",
    ),
    phases.OTHER: ("in no known phase", "If it has a line, move that work out of the training loop."),
}
_WITH_ENOUGH_SAVES = (
    "Fix what restarts it, and save a checkpoint on SIGTERM. Saving more often would cost more than it gains."
)
_OF_A_RANK = "The other ranks wait for this one. Its incident, or a capture, says more."
_OF_A_LINE = "Move that work into the DataLoader's workers or a thread, do it ahead of time, or do it less often."
_OF_THE_STEP = "Capture the job to see where its step goes."


def _cost(spent: Spent, price: Price | None) -> dict[str, Any]:
    hours = spent[1] / 3600
    money = round(hours * price.gpu_hour, 2) if price and hours else None
    return {"seconds": round(spent[0], 1), "gpu_hours": round(hours, 4) or None, "money": money}


def _place(line: Frame | None) -> CodePlace | None:
    return CodePlace.of(line.where) if line else None


def lines_of(ledger: JobLedger) -> dict[str, CodePlace]:
    """Most of Other has no line, so its own must have a fair share."""
    seconds = ledger.seconds
    most = ((part, *lines[0]) for part, lines in ledger.lines.items() if lines)
    return {part: place for part, line, own in most if own >= seconds.get(part, 0) / 4 and (place := _place(line))}


def losses_of(ledger: JobLedger, price: Price | None, saving: Checkpoints | None) -> list[Loss]:
    """A queue wastes time and no GPU, so it comes after the losses that do."""
    losses = [*_outside_the_step(ledger, price, saving), *_inside_the_step(ledger, price)]
    return sorted(
        (loss for loss in losses if loss.share >= _LEAST_SHARE),
        key=lambda loss: (-(loss.gpu_hours or 0), -loss.seconds),
    )


def _share(seconds: float, ledger: JobLedger) -> float:
    return round(seconds / (ledger.until - ledger.since), 4)


def _about_saving(ledger: JobLedger, saving: Checkpoints | None) -> dict[str, str]:
    """By part. The interval goes with the loss that it makes smaller: rarer saves throw more steps away."""
    if not (saving and saving.advice):
        return {}
    is_too_often = (saving.best_interval_seconds or 0) > (saving.interval_seconds or 0)
    if is_too_often and (saving.gain or 0) >= _GOOD_ENOUGH:
        return {CHECKPOINTING: f"{saving.advice} {_PARTS[CHECKPOINTING][1]}", REDONE: _WITH_ENOUGH_SAVES}
    return {REDONE if REDONE in ledger.spent else CHECKPOINTING: saving.advice}


def _outside_the_step(ledger: JobLedger, price: Price | None, saving: Checkpoints | None) -> Iterator[Loss]:
    lines, about_saving = lines_of(ledger), _about_saving(ledger, saving)
    for part, spent in ledger.spent.items():
        if part in _PARTS:
            message, advice = _PARTS[part]
            advice = about_saving.get(part, advice)
            about: dict[str, Any] = {"message": message, "advice": advice, "where": lines.get(part)}
            yield Loss(
                part=REDONE if part == WASTED else part, share=_share(spent[0], ledger), **about, **_cost(spent, price)
            )


def _inside_the_step(ledger: JobLedger, price: Price | None) -> Iterator[Loss]:
    """Only of the steps that were kept, since the others are lost whole."""
    seconds, gpu_seconds = ledger.spent.get(TRAINING, (0, 0))
    for loss in ledger.step_losses if seconds > 0 else ():
        if _is_a_pause(loss, ledger):
            continue
        share = min(1, loss.seconds / ledger.stepped_seconds)
        yield Loss(
            part=TRAINING,
            share=_share(share * seconds, ledger),
            message=loss.message,
            advice=loss.advice or (_OF_A_RANK if loss.rank is not None else _OF_A_LINE if loss.line else _OF_THE_STEP),
            where=_place(loss.line),
            rank=loss.rank,
            **_cost((share * seconds, share * gpu_seconds), price),
        )


def _is_a_pause(loss: StepLoss, ledger: JobLedger) -> bool:
    """A capture takes a checkpoint for a loss in the step, and the ledger has that time already."""
    if not (loss.finding and loss.line):
        return False
    pauses = (line for part, lines in ledger.lines.items() if part != phases.STARTING for line in lines)
    return sum(seconds for line, seconds in pauses if line.where == loss.line.where) > loss.seconds / 2


def restarts_of(ledger: JobLedger, price: Price | None, incidents: Sequence[Incident]) -> list[Restart]:
    crashes = [incident for incident in incidents if incident.type is IncidentType.CRASH]

    def crash_at(at: float) -> str | None:
        """One that repeats has a single incident."""
        spans = ((crash.id, crash.start.timestamp(), (crash.end or crash.start).timestamp()) for crash in crashes)
        near = ((max(start - at, at - end, 0), name) for name, start, end in spans)
        distance, name = min(near, default=(_SAME_CRASH_SECONDS, None))
        return name if distance < _SAME_CRASH_SECONDS else None

    setbacks = [*ledger.setbacks, *filter(None, [ledger.open_setback])]
    return [
        Restart(
            time=moment(setback.at),
            parts={part: round(spent[0], 1) for part, spent in setback.spent.items()},
            incident=crash_at(setback.at),
            **_cost((sum(s for s, _ in setback.spent.values()), sum(g for _, g in setback.spent.values())), price),
        )
        for setback in setbacks
    ]


def checkpoints_of(ledger: JobLedger) -> Checkpoints | None:
    """A failure loses half an interval on average, so the best one is the root of 2 x save time x time to fail."""
    seconds = ledger.seconds
    stepped, failures = ledger.stepped_seconds, ledger.costly_failures
    to_fail = stepped / failures if failures and stepped else None
    if not ledger.saves:
        advice = (
            f"No checkpoint was seen, and it restarted after {lasting(to_fail or 0)} of steps on average. Save some."
        )
        return Checkpoints(count=0, failure_seconds=round(to_fail, 1), advice=advice) if to_fail else None
    save, interval = seconds.get(CHECKPOINTING, 0) / ledger.saves, ledger.saved_seconds / ledger.saves
    known = Checkpoints(count=ledger.saves, save_seconds=round(save, 2), interval_seconds=round(interval, 1))
    if not to_fail:
        return known
    takes = lasting(save) if save >= _LEAST_SAVE_SECONDS else f"under {lasting(_LEAST_SAVE_SECONDS)}"
    save = max(save, _LEAST_SAVE_SECONDS)
    best = min((2 * save * to_fail) ** 0.5, to_fail)
    now, at_best = (save / every + min(every, 2 * to_fail) / (2 * to_fail) for every in (interval, best))
    gain = max(0, (now - at_best) / (1 + now))
    basis = f"with saves of {takes}, and {count(failures, 'restart')} in {lasting(stepped)} of steps"
    advice = (
        f"Save every {lasting(best)} of steps, not every {lasting(interval)}: {basis}, "
        f"that gains about {percent(gain, 1)}."
        if gain >= _GOOD_ENOUGH
        else f"Saving every {lasting(interval)} of steps suits this job, {basis}."
    )
    figures = {"failure_seconds": round(to_fail, 1), "best_interval_seconds": round(best, 1), "gain": round(gain, 4)}
    return known.model_copy(update={**figures, "advice": advice})
