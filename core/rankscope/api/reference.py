"""The manual's reference tables: from the resources' schemas, the outcomes, the thresholds and the chart's values."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import yaml

from rankscope import thresholds
from rankscope.api.crd import RESOURCES, Schema, structural_schema
from rankscope.api.spec import Spec
from rankscope.messages.problems import advice_on
from rankscope.records.outcomes import Outcome

_FIELDS = ("Field", "Type, default", "Meaning")
_HAS_ITS_OWN_PAGE = re.compile(r"template\.spec|collectors\.(?!torch$)\w+")
# Objects whose keys speak for themselves, or that only the controller reads.
_ONLY_ITS_KEYS = re.compile(
    r"(conditions|usualSteps|captures|.*matchExpressions)\[\]|stepPhases|pods|run|lastRun|baseline|triggers\.crash"
    r"|.*\.(where|secretRef|metadata|recovery|steps)|.*\]\.workload"
)


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"


def _code(value: Any) -> str:
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


def _field_rows(schema: Schema, path: str = "") -> Iterator[tuple[str, ...]]:
    for key, field in schema.get("properties", {}).items():
        if key.endswith("Parts"):  # the pages explain these once
            continue
        name, inner = f"{path}{key}" + ("[]" if field["type"] == "array" else ""), field.get("items", field)
        default = field.get("default")
        kind = field["type"] + ("" if default is None or isinstance(default, dict) else f", {_code(default)}")
        kind += ", required" if key in schema.get("required", ()) else ""
        meaning = field["description"]
        meaning += f" One of {', '.join(map(_code, field['enum']))}." if "enum" in field else ""
        meaning += f" From {field['minimum']:,} to {field['maximum']:,}." if 1 < field.get("maximum", 0) < 10**5 else ""
        if is_brief := bool(_ONLY_ITS_KEYS.fullmatch(name) and "properties" in inner):
            meaning += f" Keys: {', '.join(_code(key) for key in inner['properties'] if not key.endswith('Parts'))}."
        yield _code(name), kind, meaning
        if not is_brief and not _HAS_ITS_OWN_PAGE.fullmatch(name):
            yield from _field_rows(inner, f"{name}.")


def _value_rows(text: str) -> Iterator[tuple[str, ...]]:
    """Each value has its comment above it. One with nothing after its colon is a group."""
    values, path, comment = yaml.safe_load(text), list[str](), list[str]()
    for line in text.splitlines():
        if line.lstrip().startswith("#"):
            comment.append(line.partition("#")[2].strip() + ("." if "#   " in line else ""))
        elif found := re.fullmatch(r"( *)(\w+):(.*)", line):
            path[len(found[1]) // 2 :], value = [found[2]], values
            for key in path:
                value = value[key]
            yield _code(".".join(path)), _code(value) if found[3] else "", " ".join(comment)
            comment = []


def _threshold_rows(source: str) -> Iterator[tuple[str, ...]]:
    for name, reason in re.findall(r'^(\w+): \w+ = .*\n"""(.*)"""', source, re.MULTILINE):
        value, (_, unit) = getattr(thresholds, name), get_args(thresholds.__annotations__[name])
        amount = f"{value * 100:.3g}%" if unit.startswith("of ") else f"{value:,.10g}"
        yield _code(name), f"{amount} {unit}".removesuffix(" in number"), reason


def _threshold_tables() -> str:
    _, *parts = re.split(r"^# (.*)\n", inspect.getsource(thresholds), flags=re.MULTILINE)
    return "".join(
        f"\n## {heading}\n\n{_table(('Name', 'Value', 'Reason'), _threshold_rows(source))}"
        for heading, source in zip(parts[::2], parts[1::2], strict=True)
    )


def tables(chart_values: str) -> dict[str, str]:
    """By the name that a page gives in `<!-- generated: NAME -->`."""
    advice = ((_code(outcome), str(advice_on(outcome)) or "Everything was delivered.") for outcome in Outcome)
    made = {
        "outcomes": _table(("Outcome", "What to do"), advice),
        "thresholds": _threshold_tables(),
        "chart": _table(("Value", "Default", "Meaning"), _value_rows(chart_values)),
    }
    for resource in RESOURCES:
        for part, schema in structural_schema(resource.model)["properties"].items():
            made[f"{resource.plural}.{part}"] = _table(_FIELDS, _field_rows(schema))
    for name, schema in structural_schema(Spec)["properties"]["collectors"]["properties"].items():
        made[f"collectors.{name}"] = _table((f"Under `spec.collectors.{name}`", *_FIELDS[1:]), _field_rows(schema))
    return made
