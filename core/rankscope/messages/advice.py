"""The controller's advice names fields of a ProfileSession. This says it for a reader who has no field to set.

Only Rankscope's own phrases are known here, so a job's error message that mentions a field stays as it is.
"""

import re

_PHRASES = {
    r"\bchange spec\.runId( to capture again)?": "profile it again",
    r"\bChange spec\.runId( to capture again)?": "Profile it again",
    r" Raise or remove spec\.target\.maxPods to include it\.": " Profile the whole job to include it.",
    r", or raise spec\.(target\.timeout|window\.delay)\b": "",
    r"Lower spec\.window\.delay or raise spec\.target\.timeout\.": "Once it trains, profile it again.",
    r"Raise spec\.window\.warmup, or just profile": "Profile",
    r"Lengthen spec\.window or its delay": "Profile it for longer or later",
    r"\bwith spec\.collectors\.pyspy\b": "with py-spy",
    r"\blengthen spec\.window\b": "profile it for longer",
    r" To skip this wait, set spec\.window\.delay to 0s\.": "",
    r"\bis younger than spec\.window\.delay\b": "has only just started",
    r" spec\.window\.delay is no shorter than spec\.target\.timeout, so the wait may end too soon\.": (
        " The wait may end before the job is as old as the run asks for."
    ),
    r"Ask for fewer, or raise spec\.window\.stepsTimeout\.": "Ask for fewer.",
    r"\bin a fifth of spec\.window\.stepsTimeout\b": "in time",
    r"\braise spec\.collectors\.torch\.gpuBufferMB\b": "profile it for less time",
    r"; spec\.window\.steps lifts that bound": "; a profile by steps has no such bound",
    r"Shorten the window, turn off torch options such as stacks, or": "Profile it for less time, or",
    r"\buse a shorter window or fewer torch options\b": "profile it for less time",
    r"If the job starts slowly, raise spec\.window\.delay\.": "If the job starts slowly, profile it again later.",
    r"Raise spec\.window\.warmup\.": "Profile it again.",
    r"\bspec\.window\.stepsTimeout ran out": "the time for them ran out",
    r"; see spec\.collectors\.pyspy\.container\b": "; docs/collectors/pyspy.md says how the container is chosen",
    r"; or correct spec\.collectors\.xla\.port\b": "",
    r"Correct spec\.collectors\.xla\.port\.": "Start the profiler's server on that port.",
    r"\bspec\.capturesPerDay allows a job (\d+)": r"its watch allows a job \1 a day",
    r" \(spec\.cooldown\)": "",
}


def without_fields(text: str) -> str:
    """Those of the destination stay: what to say instead depends on the reader."""
    for phrase, replacement in _PHRASES.items():
        text = re.sub(phrase, replacement, text)
    return text
