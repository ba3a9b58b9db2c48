"""The validation rules whose message names another setting."""

from rankscope.messages.text import Template

TOO_MANY_STEPS = Template(
    "TooManySteps",
    "${resource}over 500 steps slow the job for long, and cannot be cancelled; set allowLong if you mean it",
    "over 500 steps slow the job for long, and cannot be cancelled; add ${spec.window.allowLong} if you mean it",
    "over 500 steps slow the job for long, and cannot be cancelled",
)
WINDOW_TOO_LONG = Template(
    "WindowTooLong",
    "${resource}a torch window over 30s slows the job for that long; set window.allowLong: true if you mean it",
    "a torch window over 30s slows the job for that long; add ${spec.window.allowLong} if you mean it",
    "a torch window over 30s slows the job for that long",
)
MIN_OVER_MAX = Template(
    "MinOverMax",
    "${resource}minPods must not be greater than maxPods",
    "${spec.target.minPods} must not be greater than ${spec.target.maxPods}",
    "the minimum of $pods must not be greater than the maximum",
)
