"""XLA's profiles of TPUs and GPUs, built from the schema. tests/probe/test_jax.py has real ones of CPUs."""

import io
import random

import pytest

import rankscope
from rankscope.errors import UserError
from rankscope.trace.readers import format
from rankscope.trace.readers.format import TraceError
from rankscope.trace.summarise import summarise
from tests.fakes import xspace
from tests.fakes.lockstep import timeline


def profile(device, by_chip, **options):
    threads = xspace.host(by_chip[0], options.pop("annotate", False))
    if device == "TPU":
        return xspace.space(*(xspace.tpu(steps, at, **options) for at, steps in enumerate(by_chip)), threads)
    return xspace.space(*(xspace.gpu(steps, threads, at) for at, steps in enumerate(by_chip)), threads)


def analysed(folder, device, by_rank, chips=1, **options):
    for at in range(0, len(by_rank), chips):
        (folder / f"w-{at // chips}.xplane.pb").write_bytes(profile(device, by_rank[at : at + chips], **options))
    return rankscope.analyze(folder)


def said(result):
    return [(finding.type, finding.rank, finding.cause, round(finding.share, 2)) for finding in result.findings]


@pytest.mark.parametrize(
    ("device", "options"), [("TPU", {}), ("TPU", {"with_steps": True}), ("GPU", {}), ("GPU", {"annotate": True})]
)
def test_a_step_has_its_phases(device, options):
    summary = summarise(io.BytesIO(profile(device, timeline(1), **options)))
    assert len(summary.steps) == 11 + options.get("with_steps", 0)
    assert summary.steps[3].phases.values == pytest.approx((1000, 30_000, 60_000, 4000, 4000, 1000), abs=110)
    assert summary.steps[3].start / 1e6 == pytest.approx(xspace.BEGAN_NS / 1e9, abs=1)
    assert (summary.platform.device, summary.host, summary.damage) == (device, "worker", [])
    assert "while.1" not in [kernel.name for kernel in summary.kernels]


@pytest.mark.parametrize("device", ["TPU", "GPU"])
@pytest.mark.parametrize(("part", "cause"), [("input", "DataLoading"), ("host", "Host"), ("backward", "Compute")])
def test_a_slow_process_is_named(tmp_path, device, part, cause):
    assert said(analysed(tmp_path, device, timeline(4, **{part: {2: 25}}))) == [("Straggler", 2, cause, 0.2)]


@pytest.mark.parametrize("device", ["TPU", "GPU"])
def test_a_healthy_job_has_no_finding(tmp_path, device):
    assert analysed(tmp_path, device, timeline(8), chips=4).findings == []


@pytest.mark.parametrize("infeed", [False, True])
def test_all_hosts_are_input_bound_and_get_advice_for_jax(tmp_path, infeed):
    result = analysed(tmp_path, "TPU", timeline(2, input={0: 100, 1: 100}), infeed=infeed)
    assert said(result) == [("InputBound", None, "DataLoading", pytest.approx(0.505, abs=0.01))]
    assert not any(word in result.verdict + result.to_html() for word in ("GPU", "DataLoader"))


@pytest.mark.parametrize("device", ["TPU", "GPU"])
@pytest.mark.parametrize(("hosts", "rank"), [(1, 0), (3, 1)])
def test_the_slow_one_of_a_process_s_devices_is_named(tmp_path, device, hosts, rank):
    result = analysed(tmp_path, device, timeline(4 * hosts, forward={4 * rank + 2: 25}), chips=4)
    assert said(result) == [("Straggler", rank, "Compute", 0.2)] and f"{device}:2" in result.verdict


@pytest.mark.parametrize("lacks", [("XLA Modules",), ("Steps",), ("XLA Modules", "Steps")])
@pytest.mark.parametrize(
    ("slow", "answer"), [({1: 25}, ("Straggler", 1, "Host")), ({0: 100, 1: 100}, ("HostBound", None, "Host"))]
)
def test_a_tpu_s_plane_alone_is_enough(tmp_path, lacks, slow, answer):
    for rank, steps in enumerate(timeline(2, host=slow)):
        chip = xspace.tpu(steps, with_steps=True)
        chip.lines = {name: events for name, events in chip.lines.items() if name not in lacks}
        (tmp_path / f"{rank}.xplane.pb").write_bytes(xspace.space(chip))
    assert [finding[:3] for finding in said(rankscope.analyze(tmp_path))] == [answer]


def test_the_wait_for_other_cores_is_no_work():
    [steps] = timeline(1)
    chip = xspace.tpu(steps)
    for step in steps:
        chip.add("XLA TraceMe", "barrier-cores", (step["forward"][0], step["forward"][0] + 3000))
    phases = summarise(io.BytesIO(xspace.space(chip, xspace.host(steps)))).steps[3].phases
    assert (phases.forward, phases.collectives) == pytest.approx((27_000, 7000), abs=110)


def test_the_job_s_own_steps_hold_all_of_their_micro_batches():
    [steps] = timeline(1, steps=24)
    threads = xspace.host(steps)
    for number in range(8):
        threads.add(
            "python", "train", (steps[3 * number]["input"][0], steps[3 * number + 2]["optimizer"][1]), step_num=number
        )
    summary = summarise(io.BytesIO(xspace.space(xspace.tpu(steps), threads)))
    assert {round(step.phases.total) for step in summary.steps} == {300_000}


def test_a_recompile_is_named_with_its_function(tmp_path):
    for rank, steps in enumerate(timeline(2, host={1: 100})):
        threads = xspace.host(steps)
        for step in steps if rank else ():
            threads.add("python", "PjitFunction(pad)", (step["host"][0] + 100, step["host"][1] - 200))
            threads.add("python", "backend_compile", (step["host"][0] + 9000, step["host"][1] - 300))
        (tmp_path / f"rank{rank}.xplane.pb").write_bytes(xspace.space(xspace.tpu(steps), threads))
    [finding] = rankscope.analyze(tmp_path).findings
    assert (finding.rank, finding.reason, finding.where.function) == (1, "Recompile", "pad")


def test_the_copy_for_perfetto_is_no_second_trace(tmp_path):
    (tmp_path / "w-0.trace.json.gz").write_bytes(b"[]")
    assert not any("trace.json" in note for note in analysed(tmp_path, "TPU", timeline(1)).notes)


@pytest.mark.parametrize("device", ["TPU", "GPU"])
def test_of_too_many_events_the_first_steps_are_read(monkeypatch, device):
    monkeypatch.setattr(format, "MAX_EVENTS", 300)
    monkeypatch.setattr("rankscope.trace.readers.xla.xspace._BATCH", 50)
    summary = summarise(io.BytesIO(profile(device, timeline(2, steps=60))))
    assert 3 <= len(summary.steps) < 20 and "only its first" in summary.damage[0]
    assert {round(step.phases.total) for step in summary.steps} == {100_000}


def test_a_profile_that_is_cut_off_is_read_as_far_as_it_goes():
    whole = profile("TPU", timeline(2))
    summary = summarise(io.BytesIO(whole[: len(whole) * 2 // 3]))
    assert (len(summary.steps), summary.damage) == (11, ["it is cut off"])
    with pytest.raises(TraceError, match="no events, since it is cut off"):
        summarise(io.BytesIO(whole[:1000]))


def test_a_profile_that_was_copied_as_text_is_refused_for_that(tmp_path):
    (tmp_path / "a.xplane.pb").write_bytes(profile("TPU", timeline(1)).decode(errors="replace").encode())
    with pytest.raises(UserError, match="copied as text"):
        rankscope.analyze(tmp_path / "a.xplane.pb")


@pytest.mark.parametrize("device", ["TPU", "GPU"])
def test_any_damage_gives_a_summary_or_a_refusal(device):
    whole, chance, read = profile(device, timeline(2, steps=4)), random.Random(1), 0
    for _ in range(150):
        damaged = bytearray(whole)
        for _ in range(chance.choice((1, 3, 20))):
            damaged[chance.randrange(40, len(whole))] = chance.randrange(256)
        try:
            read += bool(summarise(io.BytesIO(damaged)))
        except TraceError as error:
            assert "XLA profile" in str(error)
    assert 0 < read < 150
