"""Puts the page together."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import compress
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined, Template

from rankscope.messages.labels import label
from rankscope.messages.wording import count, some
from rankscope.records.analysis import Analysis, FindingType, Rank
from rankscope.records.summary import phase_names
from rankscope.report import tables
from rankscope.report.flames import Flame
from rankscope.report.heatmap import LEVELS, HeatMap
from rankscope.report.section import Section
from rankscope.report.step_chart import StepChart
from rankscope.report.step_map import step_map
from rankscope.report.steps import step_spreads
from rankscope.report.units import duration, share

_LINK = '<a href="./'  # text cannot hold this: its brackets and quotes are escaped
_SHORT_NAMES = {"data loading": "loading", "outside any operator": "outside"}


@cache
def theme() -> str:
    """The colours, which the stored reports share with `rankscope ui`."""
    return (files("rankscope.report") / "theme.css").read_text("utf-8")


@cache
def _template() -> Template:
    folder = files("rankscope.report")
    style = theme() + (folder / "page.css").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"duration": duration, "share": share, "counted": count, "some": some, "url": _url}
    environment.filters["label"] = label
    constants = {"levels": LEVELS, "style": style}
    constants["style_hash"] = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.from_string((folder / "page.html").read_text("utf-8"), constants)


def _url(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _listing(heat: HeatMap) -> str:
    """Every rank as text, which a browser can search and lay out at any size of job."""
    heads = ("rank", "steps", "step", *(_SHORT_NAMES.get(name, name) for name in heat.names if name))
    lines = ["".join(f"{head:>12}" for head in heads)]
    row = "%12d%12d" + "%12.2f" * (len(heads) - 2) + "  %s"
    for line in heat.lines:
        times = [us / 1000 for us in line.phases.values]
        lines.append(
            row % (line.rank.number, line.rank.digest.steps, sum(times), *compress(times, heat.names), line.rank)
        )
    return "\n".join(lines)


def render(
    title: str,
    analysis: Analysis,
    ranks: list[Rank],
    links: Sequence[str] = (),
    problems: Sequence[tuple[str, str]] = (),
    sections: Sequence[Section] = (),
    flames: Sequence[Flame] = (),
    sampled_ranks: int = 0,
    chart: StepChart | None = None,
    job_time: Mapping[str, int] | None = None,
) -> str:
    """`links` are paths relative to the page. `problems` are the pods that did not deliver, each with a message.

    `sampled_ranks` counts those that py-spy saw, for a run with no traces.
    """
    ranks = sorted(ranks, key=lambda rank: rank.number)
    stepping = [rank for rank in ranks if rank.digest.bands]
    stragglers = {
        finding.rank
        for finding in analysis.findings
        if finding.type is FindingType.STRAGGLER and finding.rank is not None
    }
    heat = HeatMap(stepping, stragglers) if stepping else None
    tabled = tables.Ranks.among(ranks, {finding.rank for finding in analysis.findings})
    page = _template().render(
        title=title,
        phase_names=heat.names if heat else phase_names(not analysis.profile or analysis.profile.has_phases),
        analysis=analysis,
        ranks=ranks,
        stepless=[rank.number for rank in ranks if not rank.digest.bands],
        rank_count=len(ranks) or sampled_ranks,
        flames=flames,
        chart=chart,
        job_time=job_time,
        of_one_rank=tables.of_one_rank(ranks),
        step_rows=step_map(stepping, {line.rank.number: line.phases for line in heat.lines}) if heat else [],
        heat=heat,
        listing=_listing(heat) if heat else "",
        spreads=step_spreads(stepping),
        sections=[
            *sections,
            *tables.missing(problems),
            *tables.devices(ranks),
            *tables.kernels(tabled),
            *tables.collectives(tabled),
            *tables.changes(analysis.comparison),
        ],
        links=links,
        owners={rank.file: rank.number for rank in ranks},
    )
    return page.encode(errors="replace").decode()  # a file's name may hold lone surrogates


def move_links(page: str, folder: str) -> str:
    """The same page, for when the files that it links to are in this subfolder."""
    return page.replace(_LINK, f"{_LINK}{_url(folder)}/")
