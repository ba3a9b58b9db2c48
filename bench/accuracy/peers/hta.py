"""Run the straggler analysis of Holistic Trace Analysis on the synthetic GPU set, and store its candidates.

It always names candidates, and no cause, so only the cases with a straggler apply.
"""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

from bench.accuracy import cases


def candidates_of(folder: Path) -> dict[str, list[int]] | None:
    """By how many it was asked for. None if it was not run on this case."""
    return json.loads((folder / "hta.json").read_text()) if (folder / "hta.json").exists() else None


def _candidates(analysis, count: int) -> list[int]:
    try:
        return list(map(int, analysis.get_potential_stragglers(num_candidates=count)))
    except IndexError:  # In some step, fewer ranks than that have the kernel which it goes by.
        return []


def run(root: Path) -> Iterator[str]:
    from hta.trace_analysis import TraceAnalysis

    logging.disable(logging.WARNING)
    for folder in cases.stored_in(root):
        answer = cases.truth_of(folder).answer
        if answer and answer.type == "Straggler" and candidates_of(folder) is None:
            files = {rank: path.name for rank, path in enumerate(cases.traces_of(folder))}
            analysis = TraceAnalysis(trace_files=files, trace_dir=str(folder), include_last_profiler_step=True)
            # Asked for one, it counts each step's latest rank only. Two is its default.
            found = {count: _candidates(analysis, count) for count in (1, 2)}
            (folder / "hta.json").write_text(json.dumps(found))
            yield f"{folder.name}: {found}"
