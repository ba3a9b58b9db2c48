"""Lets a command that has started processes end them, however it is told to stop."""

import signal

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def endings() -> list[signal.Signals]:
    """The signals that mean stop. Under nohup, a hang-up does not."""
    return [ending for ending in _ENDINGS if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN]


def interrupt_once() -> None:
    """The first signal raises KeyboardInterrupt. Later ones are ignored, since they would cut the clean-up short."""
    for ending in endings():
        signal.signal(ending, _interrupt)


def _interrupt(*_: object) -> None:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt
