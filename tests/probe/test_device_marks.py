"""The probe on the pretend GPU, whose kernels take exactly as long as the job says."""

import json
import time

import pytest

from rankscope.records.step_marks import usual_of
from tests.probe.on_a_device import OnADevice, analysis_of
from tests.waiting import eventually


def stacks_of(site, trainer, rank=0):
    pid, stem = trainer.latest[rank].pid, f"rankscope-{time.time_ns()}"
    site.probes.send("trainer", pid, {"stacks": stem})
    eventually((file := site.folder / f"{stem}_{pid}.stacks").exists, "the probe's answer")
    return list(map(json.loads, file.read_text().splitlines()))


def test_the_phases_are_the_device_s_and_the_host_s_idling_is_told_apart(site):
    trainer = OnADevice(site, ranks=2)
    trainer.do("if RANK: layer.backward_seconds = 0.2")
    eventually(
        lambda: any((step.gradients or 0) == pytest.approx(0.26, rel=0.03) for step in trainer.steps[1]), "slower steps"
    )
    healthy, slow = (usual_of(trainer.next_steps(3, rank))[0] for rank in (0, 1))
    assert (healthy.backward, healthy.gradients, healthy.optimizer) == pytest.approx((0.06, 0.16, 0.04), rel=0.03)
    assert (slow.gradients, slow.seconds, slow.busy) == pytest.approx((0.26, 0.3, 0.3), rel=0.03)
    assert trainer.latest[1].gpu.index == 1 and trainer.did_no_harm()

    trainer.do("if RANK: layer.backward_seconds, loading_seconds = 0.1, 0.15")  # the queue hides it
    assert usual_of(trainer.next_steps(3, rank=1))[0].loading < 0.005
    trainer.do("if RANK: after_a_step = log_loss")
    eventually(lambda: usual_of(trainer.next_steps(3, rank=1))[0].loading >= 0.15, "the wait for batches to show")


def test_only_the_training_thread_asks_a_device_that_gets_on_and_a_failed_one_is_the_job_s_to_find(site):
    trainer = OnADevice(site, SCALE="0.5")
    trainer.next_steps(3)
    own = "cuda.tally.count('elapsed_time', 'probe', threading.get_ident())"
    assert trainer.do(f"print(0 < {own} == cuda.tally.count('elapsed_time', 'probe'))") == "True"
    trainer.tell("gpu.fail('unspecified launch failure')")
    assert trainer.job.wait() == 1
    assert "unspecified launch failure" in trainer.job.stderr and "rankscope_probe" not in trainer.job.stderr


def test_a_device_that_cannot_time_its_events_leaves_the_host_s_times(site):
    trainer = OnADevice(site, AT_FIRST="after_a_step = log_loss; torch.cuda.Event.elapsed_time = None")
    assert not usual_of(trainer.next_steps(3))[0].is_of_a_device


def test_replays_that_hold_no_step_are_progress(site):
    trainer = OnADevice(site, DEPTH="1024")
    trainer.next_steps(1)
    decode = "capture_a_graph(work=lambda: gpu.launch(0.05))"
    trainer.tell(f"decode = {decode}; [decode() for _ in range(400)]; log_loss()")
    eventually(lambda: trainer.latest[0].sign_at > trainer.latest[0].step_at + 8, "the device's progress")


def test_a_graph_s_replays_are_steps_and_no_capture_is_spoilt_or_taken_for_a_hang(site):
    trainer = OnADevice(site, DEPTH="1024", AT_FIRST="after_a_step = log_loss")
    trainer.next_steps(1)
    beside = "lambda: (torch.cuda.set_device(1), capture_a_graph(2, lambda: gpu.launch(0.01)))"
    trainer.do(
        f"after_a_step = lambda: time.sleep(0.2); (other := threading.Thread(target={beside})).start()\n"
        "for _ in range(8): run(); after_a_step()\n"
        "other.join()"
    )
    trainer.tell("print('capturing'); run = capture_a_graph(6); after_a_step = lambda: step % 40 or log_loss()")
    trainer.job.await_text("capturing")
    began = time.time()
    eventually(lambda: trainer.latest[0].sign_at > began + 3, "a sign of progress")
    assert trainer.latest[0].step_at < began + 1

    # The host queues 8 s of replays at once, and then waits for them.
    assert usual_of(trainer.next_steps(4))[0].seconds == pytest.approx(0.2, rel=0.03)
    eventually(lambda: trainer.latest[0].sign_at > trainer.latest[0].step_at + 3 > began + 6, "the device's progress")
    assert trainer.latest[0].step_source == "optimizer" and trainer.latest[0].step_seconds >= 0.19
    assert trainer.did_no_harm()


COMPILES = """
def replaying(graph, inputs):
    '''As mode="reduce-overhead" does on a GPU.'''
    replays = []
    def compiled(*inputs):
        replays.append(replays[0] if replays else capture_a_graph(work=lambda: gpu.launch(0.05)))
        replays.pop()() if len(replays) > 1 else None
        return graph(*inputs)
    return compiled
plain = nn.Linear(4, 4)
optimizer = torch.optim.SGD(plain.parameters())
forward = torch.compile(plain, backend=replaying, fullgraph=True)
update = torch.compile(optimizer.step, backend=replaying)
def run():
    forward(torch.ones(4)).sum().backward()
    update()
"""


@pytest.mark.long
def test_the_marks_cause_no_graph_break_and_no_recompile(site):
    counted = "from torch._dynamo.utils import counters; print(counters['graph_break'].total(), counters['stats'])"
    trainer = OnADevice(site, is_watched=False, AT_FIRST=COMPILES)
    before = trainer.do(counted)
    site.probes.send("trainer", trainer.latest[0].pid, {"watch": True})
    assert usual_of(trainer.next_steps(3))[0].seconds == pytest.approx(0.1, rel=0.03)
    assert trainer.do(counted) == before and trainer.did_no_harm()

    alone = site.start(
        trainer.job.process.args[1],
        site.root / "orders",
        prepared=False,
        AT_FIRST=f"{COMPILES}\nfor _ in range(9): run()\n{counted}; os._exit(0)",
    )
    assert alone.wait() == 0 and alone.stdout.strip() == before


def test_a_trace_has_the_kernels_of_its_last_step(site):
    trainer = OnADevice(site, is_watched=False, DEPTH="128")  # so the host is six steps ahead
    eventually(lambda: 0 in trainer.latest and (trainer.latest[0].step_seconds or 0) > 0.1, "its queue to be full")
    captured = site.capture(steps=4)
    [summary] = captured.summaries
    assert (captured.told, captured.methods, len(summary.steps)) == ("", {"daemon"}, 4)
    assert analysis_of(captured).profile.phases.total == pytest.approx(200_000, rel=0.03)


@pytest.mark.parametrize(
    ("fault", "cause", "function", "share"),
    [
        ("cuda.slowness = 1 + RANK", "Compute", None, 0.5),
        ("before_backward = lambda: (RANK and gpu.launch(0.2), log_loss())", "Compute", None, 0.5),
        pytest.param("loading_seconds = 0.4 * RANK", "DataLoading", "__getitem__", 0.5, marks=pytest.mark.long),
        ("after_a_step = lambda: upload_metrics(0.4) if RANK else log_loss()", "Host", "upload_metrics", 0.5),
        pytest.param(
            "before_backward = lambda: upload_metrics(0.4 * RANK)",
            "Host",
            "upload_metrics",
            0.5,
            marks=pytest.mark.long,
        ),
    ],
)
def test_without_kernels_a_capture_blames_by_the_marks(site, fault, cause, function, share):
    trainer = OnADevice(site, ranks=2, NO_KERNELS="1", AT_FIRST=fault)
    trainer.next_steps(1)
    [finding] = analysis_of(site.capture(steps=8)).findings
    assert (finding.type, finding.rank, finding.cause) == ("Straggler", 1, cause)
    assert (finding.where and finding.where.function, finding.gpu is not None) == (function, cause == "Compute")
    assert finding.share == pytest.approx(share, abs=0.1)


def test_a_line_that_waits_for_the_device_is_no_cause_unless_the_device_then_idles(site):
    waits = "before_backward = log_loss; after_a_step = lambda: step % 2 or log_loss()"
    trainer = OnADevice(site, NO_KERNELS="1", AT_FIRST=waits)
    analysis = analysis_of(site.capture(steps=8))
    assert analysis.findings == [] and "log_loss" not in analysis.verdict

    trainer.do("after_a_step = lambda: (log_loss(), upload_metrics(0.2))")
    [finding] = analysis_of(site.capture(steps=8)).findings
    assert (finding.type, finding.where.function) == ("HostBound", "upload_metrics")
    assert finding.share == pytest.approx(0.5, abs=0.1)


@pytest.mark.long
def test_a_rare_wait_for_the_queue_is_no_stall_and_a_rare_pause_is(site):
    waits = "after_a_step = lambda: step % 50 or log_loss()"
    trainer = OnADevice(site, DEPTH="400", SCALE="0.5", NO_KERNELS="1", AT_FIRST=waits)
    eventually(lambda: trainer.latest[0].step > 200, "four waits")
    assert analysis_of(site.capture(steps=5)).findings == []
    trainer.do("after_a_step = lambda: (log_loss(), step % 30 or upload_metrics(3))")
    first = trainer.latest[0].step
    eventually(lambda: trainer.latest[0].step > first + 100, "three pauses")
    assert {finding.where.function for finding in analysis_of(site.capture(steps=5)).findings} == {"upload_metrics"}


def test_the_recorder_s_entries_are_read_only_from_a_rank_that_stands_still(site):
    trainer = OnADevice(site, ranks=2)
    trainer.next_steps(1)
    assert not any(line.get("entries") for line in stacks_of(site, trainer))

    trainer.tell("RANK and gpu.launch(float('inf'))")
    eventually(lambda: all(time.time() - status.sign_at > 6 for status in trainer.latest.values()), "the hang")
    (_, waits, *dumps), (_, stuck, *_) = (stacks_of(site, trainer, rank) for rank in (0, 1))
    assert any(dump.get("entries") for dump in dumps)
    kind, step, _ = stuck["device"]["next"]
    assert waits["device"]["reached"]["gradients"][0] >= step and kind in ("request", "backward")


def test_a_blocking_collective_of_the_job_s_own_is_named_though_its_host_does_not_wait_in_it(site):
    own = "table = torch.zeros(1 << 20); cuda.link_bytes_a_second = 8e7; after_a_step = share_statistics"
    OnADevice(site, ranks=2, is_watched=False, AT_FIRST=own)
    [finding] = analysis_of(site.capture(steps=6)).findings
    assert (finding.type, finding.where.function) == ("CommunicationBound", "share_statistics")
    assert finding.share == pytest.approx(0.2, abs=0.05)


def test_with_kernels_a_slow_device_is_named_and_no_line_is(site):
    OnADevice(site, ranks=2, is_watched=False, AT_FIRST="cuda.slowness = 1 + RANK; after_a_step = log_loss")
    analysis = analysis_of(site.capture(steps=6))
    [finding] = analysis.findings
    assert (finding.rank, finding.cause, finding.where, finding.gpu.index) == (1, "Compute", None, 1)
    assert finding.gpu.uuid and finding.gpu.uuid in analysis.verdict
