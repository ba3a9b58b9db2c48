"""Profiles of TPUs and GPUs, built from openxla/xla's xplane.proto, with the names that real ones have."""

from tests.fakes.lockstep import pieces

BEGAN_NS = 1_800_000_000 * 10**9
SCOPES = {
    "forward": "jit(train)/jvp(loss)/dot_general",
    "backward": "jit(train)/transpose(jvp(loss))/dot_general",
    "optimizer": "jit(train)/sub",
    "all_reduce": "jit(train)/transpose(jvp(loss))/psum",
}


def varint(number):
    found = bytearray()
    while number > 0x7F:
        found.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*found, number])


def message(*fields):
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += varint(number << 3), varint(value % 2**64)
        else:
            body = value.encode() if isinstance(value, str) else value
            parts += varint(number << 3 | 2), varint(len(body)), body
    return b"".join(parts)


class Plane:
    def __init__(self, name, id=0, **stats):
        self.name, self.id, self.lines, self._events, self._stat_ids = name, id, {}, {}, {}
        self._stats = [self._stat(*pair) for pair in stats.items()]

    def _id(self, name):
        return self._stat_ids.setdefault(name, len(self._stat_ids) + 1)

    def _stat(self, name, value):
        if isinstance(value, int):
            return message((1, self._id(name)), (4, value))
        return message((1, self._id(name)), (5, value) if name.endswith("details") else (7, self._id(value)))

    def add(self, line, name, span, /, display_name="", described=None, **stats):
        if name not in self._events:
            more = [(5, self._stat(*pair)) for pair in (described or {}).items()]
            self._events[name] = len(self._events) + 1, [(4, display_name), *more]
        start, end = (round(us * 1e6) for us in span)
        stats = [(4, self._stat(*pair)) for pair in stats.items()]
        event = message((1, self._events[name][0]), (2, start), (3, end - start), *stats)
        self.lines.setdefault(line, []).append(message((4, event)))

    def parts(self, repeats=1):
        """With `repeats`, each line has its events that many times over, which only makes the file larger."""
        lines = []
        for at, (name, events) in enumerate(self.lines.items(), 1):
            head, body = message((1, at), (2, name)), b"".join(events)
            lines += [b"\x1a" + varint(len(head) + repeats * len(body)), head, *[body] * repeats]
        tail = message(
            *(
                (4, message((1, id), (2, message((1, id), (2, name), *more))))
                for name, (id, more) in self._events.items()
            ),
            *((5, message((1, id), (2, message((1, id), (2, name))))) for name, id in self._stat_ids.items()),
            *((6, stat) for stat in self._stats),
        )
        parts = [message((1, self.id), (2, self.name)), *lines, tail]
        return [b"\x0a" + varint(sum(map(len, parts))), *parts]


def space(*planes, host="worker"):
    planes = *planes, Plane("Task Environment", profile_start_time=BEGAN_NS)
    return b"".join(part for plane in planes for part in plane.parts()) + message((4, host))


def host(steps, annotate=False):
    plane = Plane("/host:CPU", 700)
    for number, step in enumerate(steps):
        if annotate:
            plane.add("python", "train", (step["input"][0], step["optimizer"][1]), _r=1, step_num=number)
        plane.add("python", "DevicePutWithSharding", step["input"])
        plane.add("python", "PjitFunction(train)", (step["forward"][0] - 100, step["forward"][0] + 2000))
    return plane


def tpu(steps, chip=0, infeed=False, with_steps=False, size=8):
    """With `infeed`, the program waits for its batch itself."""
    plane = Plane(f"/device:TPU:{chip}", chip, device_type_string="TPU v5 Lite")

    def operation(name, category, span, scope=""):
        described = {
            "hlo_category": category,
            "tf_op": f"{scope}:",
            "program_id": 7,
            "symbol_id": len(plane._events) + 1,
        }
        plane.add("XLA Ops", f"%{name} = f32[8]{{0}} {category}(f32[8]{{0}} %p)", span, name, described, **group)

    for number, step in enumerate(steps):
        group = {"group_id": number} if with_steps else {}
        whole = step["input" if infeed else "forward"][0], step["optimizer"][1]
        plane.add("XLA Modules", "jit_train(7)", whole, run_id=number, **group)
        if with_steps:
            plane.add("Steps", str(number), (step["input"][0], whole[1]), **group)
        if infeed:
            operation("infeed.1", "infeed", (step["input"][0], step["host"][1]))
        operation("while.1", "while", step["forward"], SCOPES["forward"])
        for part in ("forward", "backward", "all_reduce", "optimizer"):
            for at, span in enumerate(pieces(step[part], 1 if part == "all_reduce" else size)):
                kind = "all-reduce" if part == "all_reduce" else "convolution fusion"
                operation(
                    f"{'all-reduce' if part == 'all_reduce' else part + '_fusion'}.{at}", kind, span, SCOPES[part]
                )
    return plane


def gpu(steps, threads, number=0, size=8):
    """The launches go to the host's plane. The host makes them all at once, and so runs ahead of the device."""
    plane = Plane(f"/device:GPU:{number}", number, device_vendor="Nvidia")
    correlation = 10**6 * number
    for step in steps:
        launched = step["forward"][0] - 20
        for part in ("forward", "backward", "all_reduce", "optimizer"):
            for at, span in enumerate(pieces(step[part], 1 if part == "all_reduce" else size)):
                correlation, launched = correlation + 1, launched + 1200 / (3 * size + 1)
                name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL" if part == "all_reduce" else f"{part}_fusion_{at}"
                stats = {"correlation_id": correlation, "hlo_module": "jit_train", "hlo_op": name, "name": SCOPES[part]}
                call = min(launched, span[0] - 10)
                threads.add(f"py_xla_execute/{number}", name, (call, call + 5), **stats)
                plane.add(
                    f"Stream #{7 + (part == 'all_reduce')}(Compute)", name, span, kernel_details="regs:32", **stats
                )
    return plane
