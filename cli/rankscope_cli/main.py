"""The entry point of `rankscope` and `kubectl rankscope`: whatever ends a command ends it with a sentence."""

import io
import os
import sys

from rankscope.errors import INTERRUPTED, UserError


def _run() -> None:
    # Imported here, so that a Ctrl-C in the first half second is caught too.
    from rankscope_cli.app import application
    from rankscope_cli.output.terminal import tell

    try:
        application(sys.argv[1:])(prog_name="rankscope")
    except UserError as error:
        for line in str(error).expandtabs().split("\n"):
            tell(line)
        sys.exit(error.exit_code)
    finally:
        if sys.stdout:  # None if it was closed
            sys.stdout.flush()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a kernel's name need not fit the locale
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would flush it again, and complain
        sys.exit(
            f"Could not {f'use {error.filename}' if error.filename else 'write the output'}: {error.strerror or error}."
        )
