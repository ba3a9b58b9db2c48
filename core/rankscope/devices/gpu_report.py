"""The GPUs in a report, and in a straggler's finding. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import median

from rankscope.devices.readings import Age, Gpu, Reading, errors, throttling, usual_clocks, utilisation
from rankscope.messages.wording import count
from rankscope.report import Section

_MAX_ROWS = 16
_MAX_GPUS_IN_A_FINDING = 3
_AGES = {
    Age.WINDOW: "from the window",
    Age.OLDER: "older than the window",
    Age.UNKNOWN: "perhaps older than the window",
    Age.LATER: "read after the window",
}


def _age(age: Age) -> str:
    return _AGES.get(age, age)


def _field(name: str, factor: float = 1) -> Callable[[Gpu], float | None]:
    return lambda gpu: gpu.values[name] * factor if name in gpu.values else None


def _memory_share(gpu: Gpu) -> float | None:
    used, free = gpu.values.get("DEV_FB_USED"), gpu.values.get("DEV_FB_FREE")
    return None if used is None or free is None else 100 * used / (used + free or 1)


_FIGURES: list[tuple[str, str, Callable[[Gpu], float | None]]] = [
    ("Utilisation", "{:.0f}%", utilisation),
    ("Tensor cores", "{:.0f}%", _field("PROF_PIPE_TENSOR_ACTIVE", 100)),
    ("Memory", "{:.1f} GiB", _field("DEV_FB_USED", 1 / 1024)),
    ("Memory full", "{:.0f}%", _memory_share),
    ("Power", "{:.0f} W", _field("DEV_POWER_USAGE")),
    ("SM clock", "{:,.0f} MHz", _field("DEV_SM_CLOCK")),
    ("Temperature", "{:.0f} °C", _field("DEV_GPU_TEMP")),
]


def _cells(gpus: list[Gpu], pick: Callable[[list[float]], float]) -> list[str]:
    cells = []
    for _, form, figure in _FIGURES:
        values = [value for value in map(figure, gpus) if value is not None]
        cells.append(form.format(pick(values)) if values else "")
    return cells


def _troubles(readings: list[Reading]) -> list[tuple[Reading, str]]:
    usual = usual_clocks(readings)
    return [(reading, "; ".join(throttling(reading, usual) + errors(reading))) for reading in readings]


def overview(readings: list[Reading], interval: float, file: str) -> Section:
    rated, gpus = _troubles(readings), [reading.gpu for reading in readings]
    troubled = sum(bool(trouble) for _, trouble in rated)
    intro = [
        f"{count(len(gpus), 'GPU')} on {count(len({reading.node for reading in readings}), 'node')}, "
        f"{troubled or 'none'} with signs of throttling or errors."
    ]
    ages = Counter(reading.age for reading in readings if reading.age is not Age.WINDOW)
    intro += [f"The values of {count(number, 'GPU')} are {_age(age)}." for age, number in ages.items()]
    if ages.keys() - {Age.LATER}:
        intro.append(f"dcgm-exporter collects every {interval:g} s; a window that long always holds a value.")
    rated.sort(key=lambda pair: not pair[1])
    if len(rated) > _MAX_ROWS:
        rated.sort(key=lambda pair: (not pair[1], utilisation(pair[0].gpu) or 0))
        intro.append(f"Shown are {_MAX_ROWS}, those in trouble and then the least used. {file} has all.")
    picks: dict[str, Callable[[list[float]], float]] = {"Least": min, "Median": median, "Most": max}
    rows = [[name, "", *_cells(gpus, pick), "", ""] for name, pick in picks.items() if len(gpus) > 1]
    rows += [
        [
            reading.gpu.pod,
            f"{reading.gpu.index} of {reading.node}",
            *_cells([reading.gpu], max),
            trouble or "none",
            _age(reading.age),
        ]
        for reading, trouble in rated[:_MAX_ROWS]
    ]
    columns = ["Pod", "GPU", *(title for title, _, _ in _FIGURES), "Throttling and errors", "Values"]
    return Section("GPUs", " ".join(intro), columns, rows, urgent=True)


def evidence(readings: list[Reading]) -> dict[str, str]:
    """By pod. The exporter does not say which of a pod's GPUs a rank uses."""
    sentences = defaultdict(list)
    for reading, trouble in _troubles(readings):
        if trouble:
            age = "" if reading.age is Age.WINDOW else f" (values {_age(reading.age)})"
            sentences[reading.gpu.pod].append(f"Its pod's GPU {reading.gpu.index} on {reading.node} {trouble}{age}.")
    return {pod: " ".join(found[:_MAX_GPUS_IN_A_FINDING]) for pod, found in sentences.items()}
