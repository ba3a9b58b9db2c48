"""What a profile shows of the thread that trains: its calls to XLA, its input, its own annotations, and its Python."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from rankscope.trace.gathering import Gathered
from rankscope.trace.intervals import Intervals
from rankscope.trace.kinds import COLLECT, Kind
from rankscope.trace.ranges import Steps, kind_of_range
from rankscope.trace.readers.xla.xspace import ABSENT, Events, Meaning, Plane

_DISPATCH = re.compile(r"PjitFunction\(|JaxCompiledFunction\(|ExecuteReplicated|StepMarker|EagerExecute")
_COMPILES = re.compile(r"backend_compile|trace_to_jaxpr|lower_sharding_computation|XlaCompile|\w+::Compile$")
_INPUT = re.compile(r"DevicePut|batched_device_put|shard_args|IteratorGetNext|(\w+::)?TransferTo(Server|Device)$")
_XLA_S_OWN = re.compile(r".*::|Wait for \w+ holds|np\.asarray\(|ParseArguments|RecordUsage|Memory\w+llocation|end: ")
_PYTHON = re.compile(r"\$(\S+\.py):(\d{1,9}) (.*)", re.DOTALL)
_NEXT_BATCH = re.compile(r"\$\w*(data|loader|iterator)\w*\.py:\d+ __next__$")
# The tracer gives a file's name without its folder. These are where a job enters JAX, NumPy or a package around them.
_OF_JAX = frozenset(
    [
        "api",
        "array",
        "array_methods",
        "array_creation",
        "ad_util",
        "core",
        "dispatch",
        "lax",
        "lax_numpy",
        "indexing",
        "multihost_utils",
        "pjit",
        "profiler",
        "pxla",
        "reductions",
        "stages",
        "traceback_util",
        "tree",
        "tree_util",
        "ufunc_api",
        "ufuncs",
        "sharding_impls",
        "named_sharding",
        "mesh",
        "config",
        "source_info_util",
        "xla_bridge",
        "dtypes",
        "util",
        "compiler",
        "mlir",
        "partial_eval",
        "linear_util",
        "api_util",
        "monitoring",
    ]
)
_OF_OTHERS = frozenset(
    [
        "fromnumeric",
        "numeric",
        "shape_base",
        "_methods",
        "multiarray",
        "function_base",
        "_function_base_impl",
        "_arraypad_impl",
        "std",
    ]
)
_WAITS = ("block_until_ready", "_value")


def _is_wanted(meaning: Meaning) -> bool:
    name = meaning.name
    if name.startswith("$"):
        return name == "$gc collect" or ".py:" in name or name.endswith(_WAITS)
    return bool(_COMPILES.match(name) or _INPUT.match(name) or not _XLA_S_OWN.match(name))


def _is_the_host_s(events: Events) -> np.ndarray:
    return np.asarray((events.stats["hlo_module"] == ABSENT) & (events.stats["correlation_id"] == ABSENT))


def _is_in_jax(meaning: Meaning) -> bool:
    found = _PYTHON.fullmatch(meaning.name)
    return bool(found and found[1].removesuffix(".py") in _OF_JAX)


def _as_python(name: str) -> str:
    """As torch's profiler names a call, and with a folder by which a frame is known not to be the user's."""
    if _COMPILES.match(name):
        return "jax/_src/compiler.py(0): compile"
    if name == "$gc collect":
        return COLLECT
    if not (found := _PYTHON.fullmatch(name)):
        return "<jaxlib>(0): execute"
    module = found[1].removesuffix(".py")
    is_a_library = module in _OF_OTHERS or module in sys.stdlib_module_names
    folder = "jax/_src/" if module in _OF_JAX else "<library>/" if is_a_library else ""
    return f"{folder}{found[1]}({found[2]}): {found[3]}"


def _is_the_user_s(meaning: Meaning) -> bool:
    return not _as_python(meaning.name).startswith(("jax/", "<"))


def _compiled_again(plane: Plane, recompiles: Events, traced: Events) -> Iterator[str]:
    """Where the caller is not known, the jitted function is named: with its line, if only one call has that name."""
    by_function = defaultdict(list)
    for frame in (_as_python(plane.meaning(id).name) for id in np.unique(traced.ids).tolist()):
        by_function[frame.rpartition(": ")[2]].append(frame)
    for id in recompiles.ids.tolist():
        function = plane.meaning(id).name.partition("(")[2].removesuffix(")")
        yield by_function[function][0] if len(by_function[function]) == 1 else f"jit(0): {function}"


def add(plane: Plane, origin_ns: int, until: float, events: Gathered) -> Steps | None:
    """Returns the steps that the job has annotated."""
    threads = [
        line
        for line in plane.lines
        if not line.name.startswith(("tf_XLA", "tf_pjrt", "tf_pytorchxla", "py_xla_execute"))
    ]
    seen = plane.read(
        threads, origin_ns, ("step_num", "hlo_module", "correlation_id"), _is_wanted, until, _is_the_host_s
    )

    def named(pattern: re.Pattern[str]) -> np.ndarray:
        return plane.each(seen.ids, lambda meaning: bool(pattern.match(meaning.name)), bool)

    def during(which: np.ndarray) -> Intervals:
        return Intervals.of(seen.starts[which], seen.ends[which])

    def keep(kind: Kind, which: np.ndarray, name_of: Callable[[str], str] = str) -> None:
        names = plane.each(seen.ids[which], lambda meaning: events.names.number(kind, name_of(meaning.name)), np.intp)
        events.add(names, seen.starts[which], seen.ends[which])

    def loading() -> np.ndarray:
        return plane.each(seen.ids, lambda meaning: kind_of_range(meaning.name) is Kind.DATA, bool)

    trains = named(_DISPATCH) | (seen.stats["step_num"] != ABSENT)
    if not trains.any() and not (trains := named(_INPUT) | loading()).any():
        return None
    seen = seen.at(seen.lines == np.bincount(seen.lines[trains]).argmax())
    is_step, dispatches, compiles = seen.stats["step_num"] != ABSENT, named(_DISPATCH), named(_COMPILES)
    is_python = plane.each(seen.ids, lambda meaning: meaning.name.startswith("$"), bool)
    compiling = during(compiles)
    recompiles = dispatches & (compiling.before(seen.ends) > compiling.before(seen.starts))
    keep(Kind.WRAPPER, dispatches & ~recompiles)
    feeds = named(_INPUT) | named(_NEXT_BATCH)
    keep(Kind.DATA, feeds & ~compiling.holds(seen.starts), lambda _: "XLA::input")

    def is_inside(which: np.ndarray) -> np.ndarray:
        """Of a call that began earlier."""
        spans = during(which)
        return spans.holds(seen.starts - 1e-3) & spans.holds(seen.starts)

    is_own = ~(is_step | is_python | dispatches | compiles | feeds | is_inside(dispatches | compiles | feeds))
    loads = is_own & loading()
    keep(Kind.DATA, loads)
    keep(Kind.ANNOTATION, is_own & ~loads)

    # What JAX calls is JAX's, and so is the job's own function while JAX traces it.
    calls = is_python & ~is_inside(dispatches | plane.each(seen.ids, _is_in_jax, bool))
    if calls.any() or recompiles.any():
        keep(Kind.PYTHON, calls | (dispatches & ~recompiles), _as_python)
        keep(Kind.PYTHON, recompiles, lambda _: _as_python("backend_compile"))
        unplaced = seen.at(recompiles & ~during(calls).holds(seen.starts))
        traced = seen.at(is_python & plane.each(seen.ids, _is_the_user_s, bool))
        names = [events.names.number(Kind.PYTHON, name) for name in _compiled_again(plane, unplaced, traced)]
        events.add(np.array(names, np.intp), unplaced.starts, unplaced.ends)
    if is_step.sum() < 2:
        return None
    name = plane.meaning(int(seen.ids[is_step][0])).name
    return Steps(name, np.sort(seen.ends[is_step & (seen.ids == seen.ids[is_step][0])]))
