"""The job cannot tell that the probe is there, whatever the sidecar does."""

import json
import os
import random
import socket
import time
from pathlib import Path

from bench.local import Site
from rankscope.records.outcomes import Outcome
from tests.probe.steering import METHODS, Trainer
from tests.waiting import eventually

LOSSES = Path(__file__).with_name("jobs") / "losses.py"


def test_losses_and_compiled_graphs_are_the_same_bit_for_bit(site):
    stop = site.root / "stop"
    plain, probed = site.start(LOSSES, stop, prepared=False), site.start(LOSSES, stop)
    site.await_trainers(steps=40)
    for options in (*METHODS.values(), {"stacks": True, "shapes": True, "flops": True}):
        assert site.capture(options, steps=20).told == ""
    plain.await_text("\n", times=probed.stdout.count("\n"))
    covered = min(job.stdout.count("\n") for job in (plain, probed))
    stop.touch()
    assert plain.wait() == probed.wait() == 0
    without, with_probe = plain.stdout.splitlines(), probed.stdout.splitlines()
    assert covered > 100 and with_probe[:covered] == without[:covered]
    assert with_probe[-1] == without[-1] and "unique_graphs" in without[-1]
    assert probed.stderr.count("\n") == plain.stderr.count("\n")


def test_a_save_that_fails_and_a_scaler_that_is_off_look_as_they_do_without_it(site):
    (script := site.root / "job.py").write_text(
        "import torch\n"
        "print(hasattr(torch.amp.GradScaler('cpu', enabled=False), '_per_optimizer_states'))\n"
        "torch.save('model.pt', torch.nn.Linear(1, 1).state_dict())\n"
    )
    plain, probed = site.start(script, prepared=False), site.start(script)
    assert plain.wait() == probed.wait() == 1
    assert (probed.stdout, probed.stderr) == (plain.stdout, plain.stderr)


def test_nothing_of_kineto_runs_before_the_first_capture_and_evidence_comes_with_it(site):
    trainer = Trainer(site)
    assert trainer.do("print('KINETO_USE_DAEMON' in os.environ)") == "False"
    assert not list(site.folder.glob("dynoconfigclient*"))
    trainer.do("import gc\nheap = [[] for _ in range(1_000_000)]\ndef record_metrics(): gc.collect()")
    captured = site.begin(duration="3s")
    site.await_recording(captured)
    trainer.do("for _ in range(3): time.sleep(0.05); record_metrics()")
    [evidence] = captured.wait().evidence

    def functions(stack):
        return [evidence["frames"][at][0] for at in evidence["stacks"][stack]]

    assert any(functions(row[3])[-1] == "record_metrics" for row in evidence["collections"] if row[3] is not None)
    assert sum(functions(row[1])[-1] == "decode_image" for row in evidence["samples"]) > len(evidence["samples"]) / 3
    numbers = [number for number, _ in evidence["steps"]]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and abs(len(evidence["loads"]) - len(numbers)) <= 1
    assert json.loads(captured.result.data)[0]["loaderShare"] > 0.2
    assert trainer.do("print('KINETO_USE_DAEMON' in os.environ, len(gc.callbacks))") == trainer.do(
        "print(False, len(gc.callbacks))"
    )
    assert trainer.job.stderr == ""


def test_with_the_sidecar_absent_stopped_and_sending_rubbish():
    with Site(with_sidecar=False) as site, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        trainer = Trainer(site, ranks=0)
        assert trainer.do("print('absent')") == "absent"

        listener.bind(f"{site.folder}/probe.sock")
        listener.listen(0)
        listener.settimeout(60)
        assert trainer.do("time.sleep(1.5); print('stopped')") == "stopped"

        order = {"version": 1, "stem": "rankscope-x", "start": time.time(), "seconds": 1}
        wrong = [None, [], {}, "x", -1, 1e308, float("nan"), "../../escape", "rankscope-\0"]
        rubbish = [json.dumps(order | {key: value}).encode() for key in order for value in wrong]
        rubbish += [random.Random(0).randbytes(300), b"[" * 4000, b"\xff" * 9000, b"7", b"null"]
        with listener.accept()[0] as connection:
            for datagram in rubbish:
                connection.send(datagram)
            connection.send(json.dumps(order | {"stem": "rankscope-last", "onlySamples": True}).encode())
            eventually(lambda: list(site.folder.glob("rankscope-last*.probe")), "the one sound order")
        listener.close()
        assert [path.name for path in site.folder.glob("*-*") if "last" not in path.name] == []

        site.start_sidecar()
        site.await_trainers()
        assert (site.capture(steps=3).told, trainer.job.stderr) == ("", "")


def test_a_daemon_that_is_never_polled_gives_way_to_torch_profiler(site):
    Trainer(site, KINETO_IPC_SOCKET_DIR=str(site.folder), KINETO_CONFIG=os.devnull)
    site._kineto.endpoints["trainer"].answer_one = lambda: time.sleep(0.05)
    captured = site.capture(steps=3)
    assert (captured.outcomes, captured.methods, len(captured.summaries[0].steps)) == ([], {"torch.profiler"}, 3)
    assert "did not ask the sidecar" in captured.told


def test_a_torch_before_2_7_never_sees_the_variable(site):
    trainer = Trainer(site)
    trainer.do("torch.__version__ = '2.4.1+cu121'")
    captured = site.capture(steps=3)
    assert captured.methods == {"torch.profiler"} and "older than 2.7" in captured.told
    assert not list(site.folder.glob("dynoconfigclient*"))


def test_at_its_first_error_it_ends_the_trace_and_switches_itself_off(site):
    trainer = Trainer(site)
    captured = site.begin(duration="20s")
    site.await_recording(captured)
    trainer.do("sys.modules['_rankscope_probe.journal'].Journal.add_step = None")
    assert "an error in the probe" in captured.wait().told
    again = site.capture(steps=3)
    assert again.outcomes[0] is Outcome.ERROR and "TypeError" in again.told
    trainer.tell("sys.exit(0)")
    assert (trainer.job.wait(), trainer.job.stderr) == (0, "")


def test_what_the_job_s_signal_handler_raises_inside_a_hook_reaches_the_job(site):
    trainer = Trainer(site)
    trainer.tell(
        "def preempted(*_): raise TimeoutError('of the job')\n"
        "signal.signal(signal.SIGALRM, preempted)\n"
        "sys.modules['_rankscope_probe.hooks'].only_counted = {}\n"
        "sys.modules['_rankscope_probe.counter'].time = lambda: signal.raise_signal(signal.SIGALRM)"
    )
    assert trainer.job.wait() == 1 and trainer.job.stderr.endswith("TimeoutError: of the job\n")


def test_a_job_that_closes_the_probe_s_descriptor_keeps_the_file_that_gets_its_number(site):
    trainer = Trainer(site)
    trainer.do(f"os.closerange(3, 200); files = [open('{site.root}/file', 'a') for _ in range(50)]; time.sleep(2.5)")
    assert trainer.do("for file in files: file.write('x'); file.close()") == ""
    assert (site.root / "file").read_text() == "x" * 50
    site.await_trainers()
