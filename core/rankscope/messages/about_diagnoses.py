"""The notes and next steps of a diagnosis that differ between voices, or that a decision rests on."""

from rankscope.messages.text import Template

BASELINE_UNUSABLE = Template("BaselineUnusable", "The baseline {name} could not be used:")
BEFORE_THE_FIRST_STEP = Template(
    "BeforeTheFirstStep", "The job has not made a step yet, so it may only be slow to start."
)
PODS_INCOMPLETE = Template(
    "PodsIncomplete", "{incomplete} of {pods} $pods did not deliver everything, and the slow rank may be there."
)
GPUS_UNREAD = Template("GpusUnread", "The overview of GPUs lacks {pods:$pod}; {file} says why.")
TAKE_STACKS = Template("TakeStacks", "Take its stacks with py-spy, which needs no GIL: $pyspy.")
