"""Two analysed runs, side by side."""

from rankscope.analysis.job import profile_of
from rankscope.diagnosis import comparison, throughput
from rankscope.errors import UserError
from rankscope.records.analysis import Analysis
from rankscope.report.units import duration, growth


def compared(before: tuple[str, Analysis], after: tuple[str, Analysis]) -> Analysis:
    """Each run comes with the name that the user knows it by."""
    baseline, old, new = before[0], profile_of(*before), profile_of(*after)
    if clash := comparison.of_another_profiler(old, [] if new.is_sampled else [new.profiler]):
        raise UserError(f"{after[0]} cannot be compared with {baseline}: {clash}")
    changes = comparison.compare(baseline, old, new)
    notes = [f"{name}: {note}" for name, analysis in (before, after) for note in analysis.notes]
    lacks = (baseline, comparison.uncaptured(old, new)), (after[0], comparison.uncaptured(new, old))
    caveats = "".join(f"; {clause} in {name}" for name, clause in lacks if clause)
    if caveats:
        notes.insert(0, "Waiting for a rank that was not captured counts as collectives, whatever that rank was doing.")
    if old.is_sampled != new.is_sampled:
        notes.insert(0, "Only one of the runs was traced throughout, and a profiler makes steps longer.")
    if finding := comparison.regression(changes, old, new):
        return Analysis(finding.message + caveats, [finding], new, changes, notes)
    steady = (
        f"no regression: a step takes {duration(changes.step.after_us or 0)}, {growth(changes.step)} from {baseline}"
    )
    if throughput.with_another_batch(old, new):
        steady = f"no regression: {comparison.without_regression(changes, old, new)}"
    elif gain := comparison.gain(old, new):
        steady += f"; {gain}"
    return Analysis((comparison.doubt(changes, old, new) or steady) + caveats, [], new, changes, notes)
