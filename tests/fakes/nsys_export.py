"""Exports of Nsight Systems from a GPU, built from the schema in its User Guide."""

import sqlite3
import struct
from contextlib import closing

from tests.fakes.lockstep import pieces

_WORK = "start INT, end INT, deviceId INT, contextId INT, streamId INT, correlationId INT, globalPid INT"
SCHEMA = f"""
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL ({_WORK}, demangledName INTEGER, shortName INTEGER);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY ({_WORK}, bytes INTEGER, copyKind INTEGER, srcKind INTEGER, dstKind INTEGER);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INT, end INT, globalTid INT, correlationId INT, nameId INT);
CREATE TABLE NVTX_EVENTS (
    start INTEGER, end INTEGER, eventType INTEGER, text TEXT, globalTid INTEGER, textId INTEGER, domainId INTEGER,
    binaryData BLOB
);
CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (domainId INTEGER, schemaId INTEGER, name TEXT, offset INTEGER);
INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (1, 5, 'NCCL communicator ID', NULL), (1, 5, 'Message size [bytes]', 8);
CREATE TABLE META_DATA_CAPTURE (name TEXT, value TEXT);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs INTEGER);
INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (1800000000000000000);
"""
EVENT_TABLES = (*(f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "MEMCPY", "RUNTIME")), "NVTX_EVENTS")
REDUCED_BYTES = 64 << 20
RANGES = {
    "own": {
        "step": "iteration {}",
        "input": "data loading",
        "forward": "forward",
        "backward": "backward",
        "optimizer": "opt.step()",
    },
    "steps": {"step": "train_step_{}"},
    "torch": {
        "input": "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__, op_id = {}",
        "forward": "aten::mm, seq = 4, op_id = {}",
        "backward": "autograd::engine::evaluate_function: MmBackward0, op_id = {}",
        "optimizer": "Optimizer.step#AdamW.step, op_id = {}",
    },
    "none": {},
}


def write(path, by_rank, ranges="own", launched_with=(), one_process=False, size=8):
    """`launched_with` has the command's arguments, and variables such as RANK=3. PIDs fall as devices rise."""
    strings, rows = {}, {table: [] for table in ("KERNEL", "MEMCPY", "RUNTIME", "NVTX")}

    def string(text):
        return strings.setdefault(text, len(strings))

    def ns(span):
        return tuple(round(us * 1000) for us in span)

    for device, steps in enumerate(by_rank):
        pid = 100 if one_process else 200 - device
        process, correlation = 1 << 48 | pid << 24, 10**8 * device * one_process
        for number, step in enumerate(steps):
            on_host, now = {"input": step["input"]}, step["forward"][0] - 30
            for part in ("forward", "backward", "all_reduce", "optimizer"):
                began = now
                for at, span in enumerate(pieces(step[part], 1 if part == "all_reduce" else size)):
                    correlation, call, now = correlation + 1, now + 1, now + 400 / size
                    name = (
                        "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
                        if part == "all_reduce"
                        else f"{part}_{at}"
                    )
                    rows["RUNTIME"].append(
                        (*ns((call, now - 1)), process | pid, correlation, string("cudaLaunchKernel_v7000"))
                    )
                    rows["KERNEL"].append((*ns(span), device, 1, 7, correlation, process, string(name), string(name)))
                on_host[part] = began, now
            correlation, copy = correlation + 1, (step["host"][0] - 100, step["host"][0] - 20)
            rows["RUNTIME"].append(
                (*ns((copy[0] - 9, copy[0])), process | pid, correlation, string("cudaMemcpyAsync_v3020"))
            )
            rows["MEMCPY"].append((*ns(copy), device, 1, 7, correlation, process, 1 << 20, 1, 1, 2))
            if one_process and device:
                continue
            on_host["step"] = step["input"][0], step["optimizer"][1]
            for part, name in RANGES[ranges].items():
                rows["NVTX"].append((*ns(on_host[part]), 59, name.format(number), process | pid, None, 0, None))
            payload = struct.pack("<6Q", 1, 5, 16, 32, 0xC0FFEE, REDUCED_BYTES)
            rows["NVTX"].append(
                (*ns(on_host["all_reduce"]), 59, None, process | pid, string("ncclAllReduce"), 1, payload)
            )
    with closing(sqlite3.connect(path)) as export, export:
        export.executescript(SCHEMA)
        for table, found in rows.items():
            name = "NVTX_EVENTS" if table == "NVTX" else f"CUPTI_ACTIVITY_KIND_{table}"
            export.executemany(
                f"INSERT INTO {name} VALUES ({','.join('?' * len(found[0]))})", sorted(found, key=lambda row: row[0])
            )
        export.executemany("INSERT INTO StringIds VALUES (?, ?)", [(id, text) for text, id in strings.items()])
        for at, word in enumerate(launched_with):
            kind = "ENVIRONMENT_VARIABLE" if word[0].isupper() else f"ARGUMENT_{at}"
            export.execute("INSERT INTO META_DATA_CAPTURE VALUES (?, ?)", (f"PROCESS_0:{kind}", word))
    return path
