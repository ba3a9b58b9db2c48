"""The headroom that the probe reads, and what it lets a trace take of it."""

from math import inf

import pytest

from rankscope_probe import headroom
from rankscope_probe.budget import DISK, ENOUGH, MEMORY, TIME, Budget, Reading
from rankscope_probe.headroom import Headroom
from rankscope_probe.orders import Order

MIB = 1 << 20
V1_NO_LIMIT = 9223372036854771712


@pytest.mark.parametrize(
    ("own", "files", "room"),
    [
        ("0::/", {"memory.max": 400, "memory.current": 301}, 99),
        ("0::/kubepods/pod1/abc", {"memory.max": 400, "memory.high": "max", "memory.current": 301}, 99),
        ("0::/", {"memory.max": "max", "memory.high": 350, "memory.current": 301}, 49),
        ("0::/", {"memory.max": 400, "memory.current": 410}, 0),
        ("0::/", {"memory.max": "max", "memory.current": 301}, inf),
        ("", {}, inf),
        (
            "0::/job/step",
            {
                "job/memory.max": 500,
                "job/memory.current": 480,
                "job/step/memory.max": 400,
                "job/step/memory.current": 9,
            },
            20,
        ),
        (
            "0::/",
            {
                "memory.max": 1000,
                "memory.current": 1000,
                "memory.stat": "shmem 100\ninactive_file 200\nactive_file 400\nfile_mapped 150\nfile_dirty 50",
            },
            400,
        ),
        (
            "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/",
            {
                "memory/memory.limit_in_bytes": V1_NO_LIMIT,
                "memory/memory.usage_in_bytes": 5000,
                "memory/docker/abc/memory.limit_in_bytes": 400,
                "memory/docker/abc/memory.usage_in_bytes": 390,
                "memory/docker/abc/memory.stat": "inactive_file 1\ntotal_inactive_file 90",
            },
            100,
        ),
    ],
)
def test_the_tightest_cgroup_counts_without_the_cache_that_it_can_drop(tmp_path, own, files, room):
    files = {f"mount/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": own, "proc/meminfo": "MemFree: 1 kB\nMemAvailable: 7 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n".lstrip())
    assert headroom.measure(f"{tmp_path}/proc", f"{tmp_path}/mount") == (room, 7 * 1024)


def budget(cgroup=inf, machine=inf, **order):
    return Budget(Order("rankscope-x", 0, 5, **order), Headroom(cgroup * MIB, machine * MIB))


def traced(budget, mib_a_step, tensors=0, step_seconds=0.25, stalls=False, own=None, cores=1.0, slowed=1):
    """Why the trace ends, and its events in MiB. A step's tensors are at their most in its middle.

    `own` gives the job's further MiB at each tenth of a step, where the trace begins at 0.
    """

    def reading(tick, events=0):
        size = 1000 + tensors * (1 - abs(tick % 10 - 5) / 5) + events + (own(tick) if own else 0)
        at = 100 + tick * step_seconds / 10 * (slowed if tick > 0 else 1)
        return Reading(at, int(size * MIB), at * cores)

    for tick in range(-100, 0):
        budget.note_before(reading(tick), step_seconds)
    for tick in range(1000):
        budget.note(reading(tick, events := tick * mib_a_step / 10), at_an_edge=tick % 10 == 0)
        if why := budget.end(step_seconds, stalls):
            return why, events
    return None, events


OWN = {
    "steady": None,
    "a peak at the end of each step": lambda tick: 300 * (tick % 10 > 7),
    "a peak just before the trace": lambda tick: 800 * (tick == -5),
    "freed during the trace": lambda tick: -900 * (tick > 35),
    "freed as the trace begins": lambda tick: -900 * (tick >= 0),
}


@pytest.mark.parametrize("room", [200, 2000, 20_000])
@pytest.mark.parametrize("mib_a_step", [0.5, 9, 50])
@pytest.mark.parametrize("tensors", [0, 500])
@pytest.mark.parametrize("own", OWN)
def test_all_ranks_can_write_their_traces_at_once_whatever_the_job_s_own_memory_does(room, mib_a_step, tensors, own):
    assert traced(budget(room * 8, sharers=8), mib_a_step, tensors, own=OWN[own])[1] * 10 < room


def test_with_room_or_with_an_idle_cpu_a_job_s_own_tensors_do_not_end_its_trace():
    def every_tenth_step(tick):
        return 150 * (tick // 10 % 10 == 9)

    assert traced(budget(machine=19_000, sharers=2, is_automatic=True), 0.01, own=every_tenth_step)[0] is None
    assert traced(budget(machine=19_000, is_automatic=True), 0.01, tensors=500)[0] is None
    assert traced(budget(600), 0.01, tensors=500, cores=0.05)[0] is None


def test_dense_steps_get_two_whole_steps_where_there_is_room_and_no_more():
    assert traced(budget(50_000, enough_bytes=48 * MIB), 90) == (ENOUGH, 180)
    assert traced(budget(50_000, enough_bytes=48 * MIB), 1, tensors=500)[1] == pytest.approx(48, abs=1)


def test_memory_that_the_job_takes_back_after_the_trim_is_not_enough_for_an_answer():
    regrowing = budget(50_000, enough_bytes=48 * MIB)
    regrowing.trimmed = 100 * MIB
    assert traced(regrowing, 1)[0] is None


def test_python_stacks_and_a_machine_that_others_share_leave_less():
    assert traced(budget(40_000, options=frozenset({"stacks"})), 10)[1] < 40_000 / 62
    assert 4 * traced(budget(machine=4000, pods_on_the_node=4), 1)[1] * 10 < 4000 / 3


def test_the_files_of_dense_steps_fit_on_the_disk():
    why, events = traced(budget(disk_bytes=500 * MIB, sharers=8), 9)
    assert why == DISK and 250 < 8 * 1.3 * events < 500


def test_headroom_that_shrinks_ends_the_trace():
    shrinking = budget(10_000)
    assert traced(shrinking, 0.2)[0] is None
    shrinking.note_headroom(Headroom(100 * MIB, inf))
    assert shrinking.end(0.25, stalls=False) == MEMORY


def test_only_an_automatic_capture_is_bounded_by_time():
    assert traced(budget(), 9, stalls=True)[0] is traced(budget(), 200, step_seconds=1, slowed=3)[0] is None
    why, quick = traced(budget(is_automatic=True), 1, stalls=True)
    assert why == TIME and quick < 7 < traced(budget(is_automatic=True), 1, step_seconds=10, stalls=True)[1]
    assert traced(budget(is_automatic=True), 40, stalls=True, own=OWN["a peak at the end of each step"])[1] < 7
    assert traced(budget(is_automatic=True), 200, step_seconds=1, slowed=3) == (TIME, 100)
    assert traced(budget(is_automatic=True), 200, step_seconds=1)[0] is None
    assert traced(budget(is_automatic=True), 1, step_seconds=1, slowed=3)[0] is None  # the job's own pause


def test_no_trace_begins_without_room_for_what_cannot_be_stopped():
    def refusal(room, unstoppable=0, on_a_gpu=False, **order):
        return budget(room, **order).refusal(0.5, unstoppable, stalls=True, on_a_gpu=on_a_gpu)

    assert (refusal(50), refusal(200), refusal(200, on_a_gpu=True)) == (MEMORY, None, MEMORY)
    assert (refusal(1000, 0.5), refusal(4000, 0.5), refusal(4000, 0.5, is_automatic=True)) == (MEMORY, None, TIME)
