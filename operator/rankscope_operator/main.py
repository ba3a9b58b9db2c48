"""rankscope-operator controller | webhook"""

import argparse
import asyncio
import gc
import logging
import resource
import signal
import sys

from rankscope import __version__


def main() -> None:
    parser = argparse.ArgumentParser(prog="rankscope-operator", description="Rankscope's operator. The chart runs it.")
    parser.add_argument("role", choices=["controller", "webhook"])
    parser.add_argument("--version", action="version", version=__version__)
    role = parser.parse_args().role
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # PID 1 has no default, and the role's handler comes later
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        from pydantic import ValidationError

        from rankscope.api.model import causes
        from rankscope_operator import runtime
        from rankscope_operator.settings import Settings

        if role == "controller":
            from rankscope_operator.controller_role import serve
        else:
            from rankscope_operator.webhook.server import serve
    except ModuleNotFoundError as error:
        sys.exit(f"The operator needs {error.name}. Install Rankscope with its extra `operator`.")
    try:
        settings = Settings.from_environment()
    except KeyError as missing:
        sys.exit(f"The variable {missing} is not set. The Helm chart sets it; see docs/start/install.md.")
    except ValidationError as error:
        sys.exit(f"RANKSCOPE_SETTINGS is not valid: {causes(error)}.")
    # A connection for each pod of a job, and container runtimes commonly start at 1,024 files.
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    # The event loop waits this long for the interpreter after each system call, while a thread analyses a run.
    sys.setswitchinterval(0.0005)
    # A large job has millions of objects and hardly a cycle, and each full collection stops all work.
    gc.freeze()
    gc.set_threshold(10_000, 10, 50)
    logging.info("Rankscope %s %s", role, __version__)
    asyncio.run(runtime.run(settings, serve))
