"""Which work between steps counts as progress, and for how long."""

import pytest

from rankscope_probe import signs
from rankscope_probe.signs import Signs

MAIN = ("<module>", "/app/train.py", 9)


@pytest.mark.parametrize(
    ("stack_at", "cores", "last_sign"),
    [
        (lambda now: (MAIN, ("score", "/app/train.py", 20 + now % 2)), 1, 299),
        (lambda now: (MAIN, ("wait", "/usr/lib/python3.11/subprocess.py", 5)), 0, 299),
        (lambda now: (MAIN, ("poll", "/app/train.py", 20 + now % 2)), 0.1, 0),
        (lambda now: (MAIN, ("read_loss", "/app/train.py", 20)), 1, 0),  # a wait for a GPU spins
        (lambda now: (MAIN, ("barrier", "/torch/distributed/c10d.py", 20 + now % 2)), 1, 0),
    ],
)
def test_work_outside_torch_is_progress_for_five_minutes(monkeypatch, stack_at, cores, last_sign):
    now = 0
    monkeypatch.setattr(signs, "process_time", lambda: cores * now)
    seen = Signs("/torch", now)
    for now in range(1, 600):
        seen.look([], True, now, lambda now=now: stack_at(now), lambda: None)
    assert seen.at == pytest.approx(last_sign, abs=3)
