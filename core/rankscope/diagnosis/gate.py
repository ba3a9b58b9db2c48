"""Whether a step has grown by more than a pipeline allows."""

from rankscope.diagnosis import throughput
from rankscope.diagnosis.comparison import is_beyond_noise
from rankscope.records.analysis import Profile


def judge(before: Profile, after: Profile, limit: float) -> tuple[bool, str]:
    """With a sentence that says why. A growth that may be chance fails nothing, or the pipeline would flap."""
    subject = "For the same work, a step" if throughput.with_another_batch(before, after) else "A step"
    before = throughput.for_the_same_work(before, after)
    growth, allowed = after.phases.total / before.phases.total - 1, f"the limit of {100 * limit:g}%"
    change = f"{subject} is {abs(growth):.1%} {'slower' if growth > 0 else 'quicker'}"
    if growth < 0:
        return False, f"Passed. {change}."
    if growth <= limit + 1e-9:
        return False, f"Passed. {change}, which is within {allowed}."
    if not is_beyond_noise(before, after):
        doubt = "the steps vary too much to be sure. Capture more of them"
        return False, f"Not judged. {change}, which is over {allowed}, but {doubt}."
    return True, f"Failed. {change}, which is over {allowed}."
