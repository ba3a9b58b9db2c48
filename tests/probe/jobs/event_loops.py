"""A trainer under the event loop that its argument names. It exits with 42 from its handler of SIGTERM."""

import asyncio
import importlib
import signal
import sys
import time

LIBRARY, WHEN = sys.argv[1:]


def patch():
    if LIBRARY == "gevent":
        importlib.import_module("gevent.monkey").patch_all()
    elif LIBRARY == "eventlet":
        importlib.import_module("eventlet").monkey_patch()


if WHEN == "before torch":
    patch()
torch = importlib.import_module("torch")
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
if WHEN == "after torch":
    patch()


def step():
    model(torch.ones(8)).sum().backward()
    optimizer.step()


async def train():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, sys.exit, 42)
    while True:
        step()
        await asyncio.sleep(0.02)


if LIBRARY == "uvloop":
    importlib.import_module("uvloop").run(train())
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
while True:
    step()
    time.sleep(0.02)
