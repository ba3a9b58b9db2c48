"""What makes a delivered trace worth less than it seems. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rankscope.messages import about_collectors, about_kernels
from rankscope.messages.text import Text, join
from rankscope.messages.wording import some
from rankscope.records.probe_evidence import SPARED
from rankscope.records.protocol import Plan
from rankscope.trace.scan import TraceScan
from rankscope_sidecar.collectors.torch.process_roles import TracedProcess
from rankscope_sidecar.collectors.torch.request_state import ProbeNotes
from rankscope_sidecar.kineto.codec import FALLBACK_SECONDS

_CUTS: dict[str | None, Text | str] = {
    "memory": "was cut off to spare the trainer's memory: a longer one needs more room in its container and node",
    "disk": about_collectors.CUT_FOR_DISK(),
    "time": "was cut off, since an automatic capture must not hold up a step",
    "enough": about_collectors.CUT_WITH_ENOUGH(),
    "exit": "ends where the process did",
    "profiler": "ends where the job started its own profiler",
    "fork": "ends where the process forked, since the child would have gone on collecting",
    "error": "ends at an error in the probe, which has switched itself off",
}


def warnings(ranks: Sequence[TracedProcess], plan: Plan, start: float) -> list[Text]:
    affected = defaultdict(list)
    for rank in ranks:
        if seen := rank.scan:
            own = _with_probe(rank.probe, seen, plan) if rank.probe else _without_probe(seen, plan, start)
            for caveat in (*_of_any(seen, rank.probe.no_kernels if rank.probe else None), *own):
                affected[caveat].append(rank)
    return [
        join(f"The trace of {some(processes)}", f"{caveat}." if isinstance(caveat, str) else caveat)
        for caveat, processes in affected.items()
    ]


def of_the_sampled(processes: Sequence[TracedProcess]) -> list[str]:
    return [
        f"Process {some(spared)} has stack samples and no trace, since {cause}."
        for cut, cause in SPARED.items()
        if (spared := [process for process in processes if process.probe and process.probe.cut == cut])
    ]


def _of_any(seen: TraceScan, no_kernels: str | None) -> Iterator[str]:
    if not seen.whole:
        yield "is cut off, and is stored as it is"
    elif not seen.kernels and (seen.gpu or about_kernels.expects_kernels(no_kernels)):
        why = about_kernels.why(no_kernels)
        yield f"has no GPU kernels: {why}".removesuffix(".")


def _with_probe(notes: ProbeNotes, seen: TraceScan, plan: Plan) -> Iterator[Text | str]:
    whole_steps = max(0, len(notes.steps) - 1)
    if notes.because:
        yield f"was recorded by torch.profiler, since {notes.because}"
    if notes.left_cupti:
        yield "has left CUPTI attached, as TEARDOWN_CUPTI or the job's CUDA graphs demand, so the job may stay slower"
    if notes.cut in _CUTS:
        yield _CUTS[notes.cut]
    elif seen.ended and notes.closed and seen.ended < notes.closed - 0.5:
        yield about_collectors.GPU_BUFFER_FULL()
    elif plan.steps and whole_steps < plan.steps:
        yield about_collectors.STEPS_TIMED_OUT(whole=whole_steps, asked=plan.steps)
    elif whole_steps < 2:
        yield about_collectors.TOO_FEW_STEPS()
    if plan.first_step and notes.steps and notes.steps[0] != plan.first_step:
        yield f"begins after step {notes.steps[0]}, not {plan.first_step}, so other ranks may hold other steps"


def _without_probe(seen: TraceScan, plan: Plan, start: float) -> Iterator[Text | str]:
    if plan.collectors.get("torch", {}).get("memory") and not seen.allocations:
        yield "has no memory events: torch records them only under torch.profiler, which takes the probe"
    if not plan.steps and seen.ended is not None and seen.ended < start + 0.9 * plan.seconds - 0.1:
        yield about_collectors.GPU_BUFFER_FULL()
    # Two whole steps lie between three ends of steps, unless the window itself is cut at steps.
    min_steps = 2 if plan.steps else 3
    if seen.whole and seen.steps < min_steps:
        if (plan.steps or 0) >= min_steps:
            yield join(
                about_collectors.CAPTURED_BY_TIME(seconds=FALLBACK_SECONDS), about_collectors.MAY_HAVE_JUST_STARTED()
            )
        else:
            yield about_collectors.TOO_FEW_OPTIMIZER_STEPS()
