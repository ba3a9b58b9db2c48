"""The peers' scores beside Rankscope's, on the cases that apply to each peer, and by measures that it can meet."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bench.accuracy.peers import hta, traceml
from bench.accuracy.score import Judged
from bench.accuracy.tables import table, tally


def _by_size(measures: Mapping[str, tuple[Sequence[Judged], Callable[[Judged], bool]]]) -> str:
    sizes = sorted({one.truth.size for judged, _ in measures.values() for one in judged})
    rows = (
        [name, *(tally(is_right(one) for one in judged if one.truth.size == size) for size in sizes)]
        for name, (judged, is_right) in measures.items()
    )
    return table(["Right, by planted size", *(f"{size:.0%}" for size in sizes)], rows)


def _is_located(one: Judged) -> bool:
    return one.parts["type"] and one.parts["rank"]


def _is_located_by_any(one: Judged) -> bool:
    return any(_is_located(replace(one, all_findings=[finding])) for finding in one.findings)


def _beside_traceml(ours: list[Judged]) -> Iterator[str]:
    theirs = [Judged(one.name, one.truth, traceml.findings_of(Path(one.name))) for one in ours]
    measures, alarms = {}, []
    for tool, judged in (("TraceML", theirs), ("Rankscope", ours)):
        faults, healthy = [one for one in judged if one.truth.answer], [one for one in judged if not one.truth.answer]
        # TraceML has a name for these two causes of a straggler, and for no other.
        nameable = [one for one in faults if one.truth.answer.causes in (("DataLoading",), ("Compute",))]
        measures[f"{tool}: type and rank"] = faults, _is_located
        measures[f"{tool}: the same, in any finding"] = faults, _is_located_by_any
        measures[f"{tool}: a straggler's loading or compute"] = (
            nameable,
            lambda one: _is_located(one) and one.parts["cause"],
        )
        types = Counter(str(one.findings[0].type) for one in healthy if one.findings)
        named = ", ".join(f"{times} `{kind}`" for kind, times in types.most_common())
        alarms.append([tool, tally(not one.is_right for one in healthy), named])
    yield _by_size(measures)
    yield table(["Healthy", "False alarms", "Their first findings"], alarms)


def _beside_hta(ours: list[Judged]) -> str:
    def is_among(count: int) -> Callable[[Judged], bool]:
        return lambda one: one.truth.answer.rank in hta.candidates_of(Path(one.name))[str(count)]

    measures = {"HTA: its one candidate": is_among(1), "HTA: either of its two": is_among(2)}
    measures["Rankscope: type and rank"] = _is_located
    # HTA assumes a collective that all ranks share, which only the layout of pure data parallelism has.
    pure = [one for one in ours if one.truth.workload.startswith("tp1-pp1-")]
    layouts = {"data parallel only": pure, "other layouts": [one for one in ours if one not in pure]}
    return _by_size(
        {
            f"{name}, {layout}": (judged, measure)
            for layout, judged in layouts.items()
            for name, measure in measures.items()
        }
    )


def side_by_side(judged: Sequence[Judged]) -> Iterator[str]:
    if ours := [one for one in judged if traceml.findings_of(Path(one.name)) is not None]:
        yield from _beside_traceml(ours)
    if ours := [one for one in judged if hta.candidates_of(Path(one.name)) is not None]:
        yield _beside_hta(ours)
