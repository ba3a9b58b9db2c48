"""How an incident speaks of memory or files that grow."""

from collections.abc import Sequence

from rankscope.messages.phrases import ranks_named, whereabouts
from rankscope.messages.wording import count, size
from rankscope.records.growth import CONTAINER, MACHINE, Growth, Resource

_UNITS = (("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400))
_WHAT = {
    Resource.HOST: "host memory",
    Resource.DEVICE: "GPU memory",
    Resource.SHARED: "/dev/shm",
    Resource.FILES: "open files",
}
_LIMITS = {
    CONTAINER: "its container reaches its memory limit",
    MACHINE: "the machine runs out of memory",
    Resource.DEVICE: "the GPU is full",
    Resource.SHARED: "/dev/shm is full",
    Resource.FILES: "it reaches its limit of open files",
}
_ADVICE = {
    Resource.HOST: "Look for a list or a cache that keeps something of every step.",
    Resource.DEVICE: "Look for tensors that are kept from step to step, such as a loss without .item() or .detach().",
    Resource.SHARED: "Look for batches from loader workers that are kept without .clone(), and for files left there.",
    Resource.FILES: "Look for files or sockets that stay open, and for batches from loader workers that are kept.",
}
_IN_WORKERS = (
    "Look for a cache in the dataset, or for Python lists and dicts there, which each worker copies as it reads."
)


def span(seconds: float) -> str:
    name, length = next((unit for unit in reversed(_UNITS) if seconds >= 0.9 * unit[1]), _UNITS[0])
    if 1.25 <= seconds / length < 1.75 and length > 1:
        name, length = _UNITS[_UNITS.index((name, length)) - 1]
    number = max(1, round(seconds / length))
    return count(number, name) if number > 1 else f"{'an' if name == 'hour' else 'a'} {name}"


def amount(resource: Resource, number: float) -> str:
    return count(round(number), "file") if resource is Resource.FILES else size(number)


def rate(resource: Resource, per_second: float) -> str:
    least = 2 if resource is Resource.FILES else 2 << 20
    length = next((length for _, length in _UNITS if per_second * length >= least), _UNITS[-1][1])
    return f"{amount(resource, per_second * length)} {span(length)}"


def advice(resource: Resource, growth: Growth) -> str:
    return _IN_WORKERS if growth.is_in_workers and resource is Resource.HOST else _ADVICE[resource]


def verdict(
    resource: Resource, growth: Growth, pod: str | None, node: str | None, alike: Sequence[int], level: int
) -> str:
    """`alike` are the other ranks that grow so, and `level` is the number of those that are known not to."""
    who = whereabouts(growth.rank, pod, node)
    if growth.is_in_workers:
        who = f"the loader workers of {who}"
    if resource is Resource.SHARED and growth.rank is None:
        text = f"/dev/shm{f' of pod {pod}' * bool(pod)} grows by {rate(resource, growth.per_second)}"
    elif resource is Resource.FILES:
        verb = "open" if growth.is_in_workers else "opens"
        text = f"{who} {verb} {rate(resource, growth.per_second)} without closing them"
    else:
        verb = "grow" if growth.is_in_workers else "grows"
        text = f"{who} {verb} by {rate(resource, growth.per_second)} in {_WHAT[resource]}"
    if alike:
        text += f", as {'does' if len(alike) == 1 else 'do'} {ranks_named(list(alike))}"
    if level:
        peers = "its peer does not" if level == 1 else f"its {level:,} peers do not"
        text += f"; {count(level, 'other rank')} {'does' if level == 1 else 'do'} not" if alike else f", and {peers}"
    if growth.seconds_left is not None:
        limit = _LIMITS.get(growth.limit, _LIMITS.get(resource, "it reaches its limit"))
        is_a_worker_s = growth.is_in_workers and resource is Resource.FILES
        text += f"; at this rate {'a worker reaches its limit of open files' if is_a_worker_s else limit}"
        text += f" in about {span(growth.seconds_left)}"
    return text


def evidence(resource: Resource, held: float, growth: Growth) -> str:
    room = "" if growth.room is None else f" There is room for {amount(resource, growth.room)} more."
    grown = amount(resource, growth.grown)
    return f"It has grown by {grown} in {span(growth.seconds)}, to {amount(resource, held)}.{room}"


def before_a_crash(resource: Resource, growth: Growth, is_the_same_rank: bool, is_certain: bool) -> str:
    """`is_certain` says that the crash is known to be for lack of this resource."""
    who = "it" if is_the_same_rank else whereabouts(growth.rank, None, None)
    if growth.is_in_workers:
        who = "its loader workers" if is_the_same_rank else f"the loader workers of {who}"
    if resource is Resource.SHARED:
        who = "/dev/shm"
    text = f"{who} had grown by {amount(resource, growth.grown)} in {span(growth.seconds)}"
    suspect = "a leak" if is_certain else "the limit of open files" if resource is Resource.FILES else "its memory"
    return f"{text}, so suspect {suspect}"
