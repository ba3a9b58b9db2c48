"""A very large run's uploads are checked by a sample."""

import asyncio
from types import SimpleNamespace

import pytest

from rankscope.run.calls import Calls
from rankscope.run.states import actions, finalizing

STORED = {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize(
    ("sample", "sizes"),
    [((), STORED), ((("a", 1), ("c", 3)), None), ((("a", 1), ("c", 4)), STORED), ((("d", 1),), STORED)],
)
def test_all_files_are_listed_unless_a_sample_is_as_the_agents_say(sample, sizes):
    async def listed(start):
        return {path: size for path, size in STORED.items() if path.startswith(start)}

    calls = Calls(None)
    calls._folder = SimpleNamespace(sizes=listed, abort_unfinished=lambda also: asyncio.sleep(0))
    assert asyncio.run(calls.answer(actions.ListUploads([], sample))).sizes == sizes


@pytest.mark.parametrize(("files", "sampled"), [(20_000, 0), (20_001, 129), (131_072, 128)])
def test_the_sample_is_spread_over_the_run(files, sampled):
    artifacts = [SimpleNamespace(path=at, bytes=1) for at in range(files)]
    sample = finalizing._sample(SimpleNamespace(artifacts=artifacts, derived=[]))
    assert len(sample) == sampled and (not sample or sample[-1][0] > 0.99 * files)
