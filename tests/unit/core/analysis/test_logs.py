"""rankscope analyze, on the logs of a job that had no probe."""

import gzip
import os
import subprocess
import sys

import pytest

from rankscope.analysis import logs
from rankscope.analysis.job import load_job
from rankscope.errors import UserError

TORCH = "/opt/conda/lib/python3.11/site-packages/torch"
RESET = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.3]:41861"
WATCHDOG = (
    "[rank{0}]:[E1228 15:44:53.523 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=47, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600018 milliseconds\n"
)


def traceback(mark, error, function="main", file="/work/train.py"):
    lines = [
        "Traceback (most recent call last):",
        '  File "/work/train.py", line 40, in <module>',
        "    main()",
        f'  File "{file}", line 12, in {function}',
        "    row[key]",
        error,
    ]
    return "".join(f"{mark}{line}\n" for line in lines)


def of_rank(rank, error=RESET, before="", **more):
    return traceback(f"{before}[rank{rank}]: ", error, **more)


def culprit(rank, before=""):
    return of_rank(rank, "KeyError: 'label'", before, function="parse")


def summary(*exits, host="node-a"):
    """Of torchrun. The first is its root cause."""
    entries = [
        f"[0]:\n  time      : 2026-12-31_23:43:46\n  host      : {host}\n"
        f"  rank      : {rank} (local_rank: {rank % 8})\n  exitcode  : {code} (pid: 1) \n"
        for rank, code in exits
    ]
    own = traceback("", "torch.distributed.elastic.errors.ChildFailedError: ", "run", f"{TORCH}/distributed/run.py")
    return f"{own}Failures:\n{''.join(entries[1:])}Root Cause (first observed failure):\n{entries[0]}"


@pytest.fixture
def analysed(tmp_path):
    def analysed(files):
        for name, text in (files if isinstance(files, dict) else {"slurm-7.out": files}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        [finding] = load_job([tmp_path]).analyse().findings
        return finding

    return analysed


def blamed(finding):
    return finding.type, finding.rank, finding.where and finding.where.function


def test_one_rank_in_512_is_found_though_every_launcher_blames_another(analysed):
    def of_node(node):
        ranks = range(8 * node, 8 * node + 8)
        text = "".join(culprit(rank) if rank == 301 else of_rank(rank) for rank in ranks)
        return text + summary(*((rank, 1) for rank in ranks), host=f"node-{node}")

    finding = analysed({f"node-{node}.log": of_node(node) for node in range(64)})
    assert blamed(finding) == ("Crash", 301, "parse") and finding.node == "node-37"
    assert "line 32 of " in finding.evidence and finding.evidence.endswith("node-37.log.")


@pytest.mark.parametrize(
    "mark", ["", " 3: ", "[default3]:", "node-a: ", "[pod/llama-0/trainer] ", "\x1b[36m(Worker pid=7)\x1b[0m "]
)
def test_lines_of_several_ranks_may_alternate_under_any_launcher_s_mark(analysed, mark):
    texts = [of_rank(0, before=mark), culprit(3, mark), of_rank(1, before=mark)]
    mixed = "".join(line for lines in zip(*(text.splitlines(True) for text in texts), strict=True) for line in lines)
    assert blamed(analysed(mixed)) == ("Crash", 3, "parse")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("job.log", lambda text: text.encode("utf-16")),
        ("job.txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("mac.log", lambda text: text.replace("\n", "\r")),
        ("mac.log.gz", lambda text: gzip.compress(text.replace("\n", "\r").encode("utf-16"))),
        ("long.log", lambda text: "x" * 200_000 + text),
        ("bars.log", lambda text: " 50%|##   | 5/10\r" * 20_000 + text),
        ("job.log.gz", lambda text: gzip.compress(text.encode())),
        ("job.o123", lambda text: b"\xff\x00binary" + text.encode()),
        ("stderr", lambda text: " 50%|##   | 5/10\r 60%|###  | 6/10" + text),
        (
            "0.log.1",
            lambda text: "".join(
                f"2026-12-31T20:00:0{n % 10}.5Z stderr F {line}" for n, line in enumerate(text.splitlines(True))
            ),
        ),
    ],
)
def test_a_log_as_people_save_it_reads_like_a_clean_one(analysed, name, save):
    finding = analysed({name: save(of_rank(0) + culprit(1))})
    assert blamed(finding) == ("Crash", 1, "parse") and "See line 8 of" in finding.evidence


@pytest.mark.parametrize(
    "harmless",
    [
        "Exception ignored in: <function __del__>\n" + traceback("", "OSError: Bad file descriptor", "close"),
        "Exception in thread Thread-2:\n" + traceback("", "TimeoutError: upload", "upload"),
        traceback("", "requests.exceptions.ConnectionError: retrying", "download") + "loss 1.0\n" * 200,
    ],
)
def test_an_exception_that_the_job_survived_is_no_failure(analysed, harmless):
    with pytest.raises(UserError, match="no failure in"):
        analysed(harmless)
    assert blamed(analysed(harmless + of_rank(0) + culprit(1))) == ("Crash", 1, "parse")


def test_nor_is_what_a_victim_raises_as_it_cleans_up(analysed):
    cleans_up = of_rank(0) + "\n[rank0]: During handling of the above exception, another exception occurred:\n\n"
    assert blamed(analysed(cleans_up + of_rank(0, "OSError: closed") + culprit(1))) == ("Crash", 1, "parse")


def test_an_error_before_the_process_group_has_its_rank_from_the_launcher(analysed):
    finding = analysed(traceback("", "FileNotFoundError: vocab", "load") + summary((2, 1), (0, -15), (1, -15)))
    assert blamed(finding) == ("Crash", 2, "load")


@pytest.mark.parametrize(
    "files",
    [
        {"slurm-7.out": traceback("0: ", RESET) + traceback("2: ", "KeyError: 'label'", "parse")},
        {"slurm-7.out": traceback("[1,0]<stderr>:", RESET) + traceback("[1,2]<stderr>:", "KeyError: 1", "parse")},
        {"77_0_log.err": traceback("", RESET), "77_2_log.err": traceback("", "KeyError: 'label'", "parse")},
        {"rank_0.log": traceback("", RESET), "rank_2.log": traceback("", "KeyError: 'label'", "parse")},
        {"a/attempt_0/2/stderr.log": culprit(2), "a/attempt_1/0/stderr.log": of_rank(0, "OSError: later")},
    ],
    ids=["srun", "mpirun", "submitit", "a file each", "a restart"],
)
def test_a_rank_is_known_by_its_mark_or_its_file(analysed, files):
    assert blamed(analysed(files)) == ("Crash", 2, "parse")


@pytest.mark.parametrize(
    "words",
    [
        summary((2, -11), (0, -15)),
        "srun: error: node-a: task 2: Segmentation fault (core dumped)\n"
        "srun: error: node-a: tasks 0-1: Exited with exit code 1\n",
        "mpirun noticed that process rank 2 with PID 0 on node node-a exited on signal 11 (Segmentation fault).\n",
        "[rank: 2] Child process with PID 78359 terminated with code -11. Forcefully terminating all other processes\n",
        "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with signal SIGSEGV\n",
    ],
)
def test_a_rank_that_dies_without_a_word_is_named_by_its_launcher(analysed, words):
    finding = analysed(of_rank(0) + of_rank(1) + words)
    assert (finding.rank, finding.reason) == (2, "Signal") and "SIGSEGV" in finding.message


@pytest.mark.parametrize(
    ("victims", "code", "expected"),
    [
        ((0, 2), -11, (1, "Signal")),
        ((0, 1), 7, (2, "ExitCode")),
        ((0, 1), 1, (2, "Vanished")),
        ((0,), -11, (None, "Vanished")),
    ],
)
def test_deepspeed_gives_a_code_beside_the_command_of_its_last_rank_whichever_has_failed(
    analysed, victims, code, expected
):
    start = "[2027-01-01 02:01:05,899] [INFO] [launch.py:170:main] dist_world_size=3\n"
    end = (
        "[2027-01-01 02:01:13,907] [ERROR] [launch.py:259:sigkill_handler] "
        f"['python3', '-u', 'job.py', '--local_rank=2'] exits with return code = {code}\n"
    )
    finding = analysed(start + "".join(map(of_rank, victims)) + end)
    assert (finding.rank, finding.reason) == expected


def test_so_is_one_that_exits_with_a_code_under_mpirun(analysed):
    finding = analysed(of_rank(0) + "  Process name: [[10789,1],1]\n  Exit code:    7\n")
    assert (finding.rank, finding.reason) == (1, "ExitCode") and "code 7" in finding.message


@pytest.mark.parametrize(
    ("words", "fault", "told"),
    [
        ("*** JOB 7 ON node-a CANCELLED AT 2026-12-31T20:00:00 DUE TO TIME LIMIT ***", "Limit", "time limit"),
        ("*** STEP 7.0 ON node-a CANCELLED AT 2026-12-31T20:00:00 DUE TO PREEMPTION ***", "Cluster", "preempted"),
        (
            "*** JOB 7 ON a CANCELLED AT 2026-12-31T20:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG ***",
            "Cluster",
            "node",
        ),
        ("Detected 1 oom_kill event in StepId=7.0.\n" + summary((1, -9)), "Limit", "rank 1 (node node-a) failed first"),
    ],
)
def test_slurm_gives_its_own_reason(analysed, words, fault, told):
    finding = analysed(of_rank(0) + f"slurmstepd: error: {words}\n")
    assert finding.fault == fault and told in finding.message


def test_the_one_rank_that_does_not_time_out_is_the_suspect_of_a_hang(analysed):
    text = "".join(WATCHDOG.format(rank) for rank in (0, 1, 3)) + summary((0, -6), (1, -6), (2, -15), (3, -6))
    assert blamed(analysed(text)) == ("Hang", 2, None)


def test_nobody_is_blamed_where_most_ranks_were_stopped_before_they_could_complain(analysed):
    finding = analysed(WATCHDOG.format(0) + summary((0, -6), *((rank, -15) for rank in range(1, 8))))
    assert finding.rank is None and "no log shows which rank failed" in finding.message


def test_a_message_loses_its_credentials(analysed):
    finding = analysed(of_rank(0, "OSError: https://bucket.example/a?X-Amz-Signature=abc123 gave 403"))
    assert "abc123" not in finding.message and "403" in finding.message


def test_the_logs_of_two_jobs_are_refused(analysed):
    with pytest.raises(UserError, match="2 Slurm jobs: 7, 8"):
        analysed({"slurm-7.out": culprit(0), "slurm-8.out": culprit(1)})


@pytest.mark.parametrize("files", [{"a.log": "x\n" * 600}, {"a.log.gz": gzip.compress(b"x\n" * 600)}])
def test_so_are_logs_past_the_limit(analysed, monkeypatch, files):
    monkeypatch.setattr(logs, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="1000 B"):
        analysed(files)


JOB = """
import ctypes, sys, torch, torch.distributed as dist

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return decode(index)

def decode(index):
    if (rank, index) == (1, 3):
        {}["label"] if sys.argv[1] == "raises" else ctypes.string_at(0)
    return torch.ones(1)

dist.init_process_group("gloo")
rank = dist.get_rank()
for batch in torch.utils.data.DataLoader(Rows(), num_workers=int(sys.argv[1] == "raises")):
    dist.all_reduce(batch)
"""


@pytest.mark.parametrize(("how", "flags"), [("raises", ["--log-dir=logs", "--redirects=3"]), ("segfaults", [])])
def test_what_the_real_torchrun_writes(tmp_path, how, flags):
    (tmp_path / "train.py").write_text(JOB)
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *flags, "train.py", how]
    with (tmp_path / "job.out").open("w") as log:
        env = os.environ | {"PYTHONFAULTHANDLER": "1", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run(command, cwd=tmp_path, env=env, stdout=log, stderr=log, check=False, timeout=120)
    [finding] = load_job([tmp_path]).analyse().findings
    assert blamed(finding) == ("Crash", 1, "decode")
