"""Polls as torch does, and answers a request with what a real trainer cannot be made to write on demand.

python impostor.py big MEGABYTES | link | pipe | cut | nested | private
"""

import base64
import os
import random
import signal
import socket
import struct
import sys
import time

FOLDER = os.environ["KINETO_IPC_SOCKET_DIR"]
EVENT = '{"ph": "X", "cat": "%s", "name": "%s", "pid": 1, "tid": 1, "ts": %d, "dur": 5, "args": {"noise": "%s"}},\n'


def write_trace(file, megabytes):
    """It compresses about eight to one. Every block is the same, which gzip's short memory cannot notice."""
    noise = random.Random(0)
    block = EVENT % ("user_annotation", "Optimizer.step#SGD.step", 0, "")
    while len(block) < 1e6:
        block += EVENT % ("cpu_op", "aten::mm", len(block), base64.b64encode(noise.randbytes(90)).decode() + " " * 700)
    file.write('{"traceEvents": [\n')
    for _ in range(megabytes):
        file.write(block)


def answer(path, mode, megabytes=1):
    if mode == "link":
        os.symlink("/rankscope/token/token", path)
    elif mode == "pipe":
        os.mkfifo(path)
    else:
        with open(f"{path}.tmp", "w") as file:
            write_trace(file, int(megabytes))
            if mode == "nested":
                file.write('{"ph": "X", "args": ' + "[" * 5000 + "]" * 5000 + "},")
            if mode != "cut":
                file.write(f'{{"name": "Record Window End", "ph": "i", "ts": {time.time() * 1e6:.0f}}}]}}')
        if mode == "cut":
            os._exit(0)
        if mode == "private":
            os.chmod(f"{path}.tmp", 0)
        os.rename(f"{path}.tmp", path)


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    client = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    client.bind(f"{FOLDER}/dynoconfigclient{os.getpid()}")
    os.chmod(client.getsockname(), 0o666)
    client.settimeout(0.09)
    body = struct.pack("iiqi", 3, 1, 0, os.getpid())
    while True:
        try:
            client.sendto(struct.pack("Q32s", len(body), b"req") + body, f"{FOLDER}/dynolog")
            request = dict(line.split("=") for line in client.recv(65536)[40:].decode().splitlines())
        except OSError:
            request = {}
        if request:
            end = (int(request["PROFILE_START_TIME"]) + int(request["ACTIVITIES_DURATION_MSECS"])) / 1000
            time.sleep(max(0, end - time.time()))
            answer(request["ACTIVITIES_LOG_FILE"].replace(".json", f"_{os.getpid()}.json"), *sys.argv[1:])
        time.sleep(0.5)


if __name__ == "__main__":
    main()
