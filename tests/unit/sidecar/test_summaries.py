import asyncio
import json

import pytest

from rankscope_sidecar.summary import runner
from tests.unit.core.trace.timelines import cpu_steps


def summarised(tmp_path, text):
    async def run():
        with (tmp_path / "trace").open("rb") as file:
            return await runner.summarise(file, asyncio.Future())

    (tmp_path / "trace").write_text(text)
    return asyncio.run(run())


def test_a_child_under_the_default_cap_gives_a_digest_and_a_summary(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKSCOPE_MEMORY_LIMIT", str(512 << 20))
    [(digest, summary)] = summarised(tmp_path, json.dumps(cpu_steps()))
    assert (len(json.loads(digest)["bands"]), len(json.loads(summary)["steps"])) == (4, 4)


def test_a_refusal_or_a_lack_of_memory_ends_only_the_child(tmp_path, monkeypatch):
    with pytest.raises(runner.NoSummary, match="not a timeline"):
        summarised(tmp_path, "text")
    monkeypatch.setenv("RANKSCOPE_MEMORY_LIMIT", str(140 << 20))
    with pytest.raises(runner.NoSummary):
        summarised(tmp_path, json.dumps(cpu_steps()))
