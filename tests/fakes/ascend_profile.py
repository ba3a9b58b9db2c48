"""The folders that torch_npu's profiler leaves for each rank, built from its writers and CANN's schema."""

import csv
import json
import sqlite3
from contextlib import closing

from tests.fakes.lockstep import USUAL_MS, pieces

OUTPUT = "ASCEND_PROFILER_OUTPUT"
BASE_US = 1_800_000_000_000_000
PID, HARDWARE, HCCL, CANN = 4000, 4096288, 4096352, 4096224
# The key is what msprof-analyze makes of the name.
COMMUNICATOR, KEY = "10.0.0.1%eth0_60000_0_1800000000000000", "11345557410765528172"
ELEMENTS = 10**7
MEGABYTES = 60.0
HEADER = [
    *("Device_id", "Step", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free"),
    *("Stage", "Bubble", "Communication(Not Overlapped and Exclude Receive)", "Preparing"),
]
OPERATORS = {
    "input": "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
    "forward": "aten::mm",
    "backward": "autograd::engine::evaluate_function: MmBackward0",
    "all_reduce": "c10d::allreduce_",
    "optimizer": "Optimizer.step#AdamW.step",
}
SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE TASK (
    startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER, globalTaskId INTEGER, taskType INTEGER
);
CREATE TABLE COMPUTE_TASK_INFO (name INTEGER, globalTaskId INTEGER PRIMARY KEY);
CREATE TABLE COMMUNICATION_OP (
    opName INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER, groupName INTEGER, dataType INTEGER,
    count NUMERIC
);
CREATE TABLE PYTORCH_API (
    startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER, name INTEGER, type INTEGER
);
CREATE TABLE CONNECTION_IDS (id INTEGER, connectionId INTEGER);
CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
CREATE TABLE RANK_DEVICE_MAP (rankId INTEGER, deviceId INTEGER);
CREATE TABLE ENUM_HCCL_DATA_TYPE (id INTEGER PRIMARY KEY, name TEXT);
INSERT INTO ENUM_HCCL_DATA_TYPE VALUES (4, 'FP32');
"""
ANALYSIS_SCHEMA = """
CREATE TABLE StepTraceTime (
    deviceId, step TEXT, computing, communication_not_overlapped, overlapped, communication, free, stage, bubble,
    communication_not_overlapped_and_exclude_receive, preparing
);
CREATE TABLE CommAnalyzerTime (hccl_op_name, group_name, start_timestamp, elapse_time, transit_time, step);
CREATE TABLE CommAnalyzerBandwidth (hccl_op_name, group_name, transport_type, transit_size, transit_time, step);
CREATE TABLE CommAnalyzerMatrix (
    hccl_op_name, group_name, src_rank TEXT, dst_rank TEXT, transport_type, transit_size, transit_time, step
);
"""
EVENT_TABLES = ("TASK", "COMPUTE_TASK_INFO", "COMMUNICATION_OP", "PYTORCH_API", "CONNECTION_IDS", "STEP_TIME")


def _collective(number):
    return f"hcom_allReduce__{KEY[-3:]}_{number}_1"


def _operators(step, number, size):
    """Each with its span on the host, and the name and span of the task that it launches. The host runs ahead."""
    yield OPERATORS["input"], step["input"], None, None
    now = step["forward"][0] - 30
    for part in ("forward", "backward", "all_reduce", "optimizer"):
        began = now
        for at, span in enumerate(pieces(step[part], 1 if part == "all_reduce" else size)):
            task = {"all_reduce": _collective(number), "optimizer": "ApplyAdamW"}.get(part, f"aclnnMm_{part}{at % 8}")
            start, now = now + 20 / size, now + 400 / size
            yield "aten::mm" if part == "forward" else "aten::mul", (start, now - 20 / size), task, span
        if part != "forward":
            yield OPERATORS[part], (began, now), None, None


def _ns(us):
    return BASE_US * 1000 + round(us * 1000)


def _time(us):
    return f"{_ns(us) // 1000}.{_ns(us) % 1000:03}"


def _span(name, pid, tid, span, **more):
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": _time(span[0]), "dur": span[1] - span[0], **more}


def sections(steps, size=8, first_step=0, device=0):
    """The host's events, the device's, and the arrows."""
    hardware, hccl, host, tasks, arrows = HARDWARE + device, HCCL + device, [], [], []
    of_torch = {"cat": "cpu_op", "args": {"Sequence number": -1, "Fwd thread id": 0}}
    for pid, name in (hardware, "Ascend Hardware"), (hccl, "HCCL"):
        tasks.append({"name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}, "ph": "M"})
        tasks.append({"name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": f"NPU {device}"}, "ph": "M"})
    for number, step in enumerate(steps, first_step):
        for name in f"ProfilerStep#{number}", "train_step":
            host.append(_span(name, PID, PID, (step["input"][0], step["optimizer"][1]), **of_torch))
        for name, on_host, task, span in _operators(step, number, size):
            host.append(_span(name, PID, PID, on_host, **of_torch))
            if not task:
                continue
            host.append(_span("Enqueue", PID, PID, on_host, cat="enqueue", args={"correlation_id": 1}))
            host.append(_span("Dequeue@aclnnMm", PID, PID + 1, on_host, cat="dequeue", args={"correlation_id": 1}))
            tasks.append(_span("Node@launch", CANN, PID + 1, on_host, args={"level": "node", "connection_id": 1}))
            if task.startswith("hcom_"):
                tasks.append(_span(task, hccl, 0, span, args={"data_type": "FP32", "count": ELEMENTS}))
                tasks.append(_span("Notify Wait", hardware, 4, span, args={"Task Type": "Notify Wait"}))
                tasks.append(_span("EVENT_WAIT", hardware, 2, span, args={"Task Type": "EVENT_WAIT_SQE"}))
            else:
                tasks.append(_span(task, hardware, 2, span, args={"Task Type": "AI_CORE", "connection_id": 1}))
                tasks.append(_span("Computing", hccl + 256, 0, span))
            arrow = {"bp": "e", "name": "torch_to_npu", "id": _ns(span[0]), "cat": "async_npu"}
            arrows.append({"ph": "s", **arrow, "pid": PID, "tid": PID, "ts": _time(on_host[0])})
            arrows.append({"ph": "f", **arrow, "pid": hardware, "tid": 2, "ts": _time(span[0])})
    return host, tasks, arrows


def _store(path, schema, rows):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(schema)
        for table, found in rows.items():
            database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(found[0]))})", found)


def write_database(path, steps, rank=0, size=8):
    strings, rows, key, thread = {}, {table: [] for table in EVENT_TABLES}, 0, PID << 32 | PID

    def string(text):
        return strings.setdefault(text, len(strings))

    for number, step in enumerate(steps):
        rows["STEP_TIME"].append((number, _ns(step["input"][0]), _ns(step["optimizer"][1])))
        for name, on_host, task, span in _operators(step, number, size):
            key += 1
            rows["PYTORCH_API"].append((*map(_ns, on_host), thread, task and key, string(name), 50001))
            if not task:
                continue
            rows["PYTORCH_API"].append((*map(_ns, on_host), thread, None, string("Enqueue"), 50002))
            rows["CONNECTION_IDS"].append((key, key + 7))
            if task.startswith("hcom_"):
                rows["COMMUNICATION_OP"].append(
                    (string(task), *map(_ns, span), key + 7, string(COMMUNICATOR), 4, ELEMENTS)
                )
            else:
                rows["COMPUTE_TASK_INFO"].append((string(task), key))
            kind = "Notify Wait" if task.startswith("hcom_") else "KERNEL_AICORE"
            rows["TASK"].append((*map(_ns, span), rank % 8, key + 7, key, string(kind)))
    rows |= {"RANK_DEVICE_MAP": [(rank, rank % 8)], "STRING_IDS": [(id, text) for text, id in strings.items()]}
    _store(path, SCHEMA, rows)


def _step_times(steps, rank):
    for number, step in enumerate(steps):
        lengths = {part: end - start for part, (start, end) in step.items()}
        computing, waiting = lengths["forward"] + lengths["backward"] + lengths["optimizer"], lengths["all_reduce"]
        preparing = lengths["input"] + lengths["host"]
        free = preparing if number else 0
        yield rank % 8, number, computing, waiting, 0, waiting, free, computing + waiting + free, 0, waiting, preparing


def _moved(megabytes, ms):
    return {"Transit Size(MB)": megabytes, "Transit Time(ms)": ms, "Bandwidth(GB/s)": megabytes / ms if ms else 0}


def _write_text(output, steps, rank, link, transit_ms):
    with (output / "step_trace_time.csv").open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *_step_times(steps, rank)])
    collectives, matrix = {}, {}
    for number, (start, end) in enumerate(step["all_reduce"] for step in steps):
        elapsed = (end - start) / 1000
        times = {"Elapse Time(ms)": elapsed, "Transit Time(ms)": transit_ms, "Wait Time(ms)": elapsed - transit_ms}
        times |= {"Synchronization Time(ms)": elapsed - transit_ms, "Idle Time(ms)": 0}
        moved = {"RDMA": _moved(MEGABYTES, transit_ms), "SDMA": _moved(0, 0)}
        moved = {name: figures | {"Size Distribution": {}} for name, figures in moved.items()}
        total = {"Communication Time Info": times, "Communication Bandwidth Info": moved}
        one = total | {"Communication Time Info": {"Start Timestamp(us)": BASE_US + start, **times}}
        collectives[f"step{number}"] = {
            "p2p": {},
            "collective": {f"{_collective(number)}@{KEY}": one, "Total Op Info": total},
        }
        links = {
            f"{rank}-{rank}": {"Transport Type": "LOCAL", **_moved(1, 0.01)},
            link: {"Transport Type": "RDMA", **_moved(MEGABYTES, transit_ms)},
        }
        matrix[f"step{number}"] = {
            "p2p": {},
            "collective": {f"allreduce-{of}@{KEY}": links for of in ("top1", "total")},
        }
    (output / "communication.json").write_text(json.dumps(collectives))
    (output / "communication_matrix.json").write_text(json.dumps(matrix))


def _write_analysis(path, steps, rank, link, transit_ms):
    rows = {"StepTraceTime": list(_step_times(steps, rank))}
    rows |= {f"CommAnalyzer{name}": [] for name in ("Time", "Bandwidth", "Matrix")}
    for number, (start, end) in enumerate(step["all_reduce"] for step in steps):
        name, moved = (_collective(number), KEY), ("RDMA", MEGABYTES, transit_ms, f"step{number}")
        rows["CommAnalyzerTime"].append((*name, BASE_US + start, (end - start) / 1000, *moved[2:]))
        rows["CommAnalyzerBandwidth"] += [(*name, *moved)] * 2  # one for each size of packet
        rows["CommAnalyzerMatrix"].append(("allreduce-total", KEY, *link.split("-"), *moved))
    _store(path, ANALYSIS_SCHEMA, rows)


def with_a_slow_link(by_rank, more_ms):
    """Every all-reduce takes that much longer."""

    def later(step, number):
        shifts = {"all_reduce": (number, number + 1), "optimizer": (number + 1, number + 1)}
        return {
            part: tuple(
                time + 1000 * more_ms * by for time, by in zip(span, shifts.get(part, (number,) * 2), strict=True)
            )
            for part, span in step.items()
        }

    return [[later(step, number) for number, step in enumerate(steps)] for steps in by_rank]


def write(folder, by_rank, form="text", slow_link={}, size=8):  # noqa: B006
    """`form` is text or db. `slow_link` has the extra milliseconds of a rank's transfers, by rank."""
    folders, ranks = [], len(by_rank)
    for rank, steps in enumerate(with_a_slow_link(by_rank, max(slow_link.values(), default=0))):
        own = folder / f"node{rank // 2}_{PID - rank}_20270101000000000_ascend_pt"
        (output := own / OUTPUT).mkdir(parents=True)
        config = {"common_config": {}, "experimental_config": {"_profiler_level": "Level1", "_export_type": form}}
        (own / f"profiler_info_{rank}.json").write_text(json.dumps({"config": config, "rank_id": rank}))
        group = {"group_name": "default_group", "group_rank": rank, "global_ranks": list(range(ranks))}
        (own / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": {COMMUNICATOR: group}}))
        link = f"{rank}-{(rank + 1) % ranks}", USUAL_MS["all_reduce"] - 1 + slow_link.get(rank, 0)
        if form == "db":
            write_database(output / f"ascend_pytorch_profiler_{rank}.db", steps, rank, size)
            _write_analysis(output / "analysis.db", steps, rank, *link)
        else:
            events = [event for section in sections(steps, size, device=rank % 8) for event in section]
            (output / "trace_view.json").write_text(json.dumps(events))
            _write_text(output, steps, rank, *link)
        folders.append(own)
    return folders
