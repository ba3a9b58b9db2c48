"""A child process that summarises the trace on its standard input: python -m rankscope_sidecar.summary.worker BYTES

Further arguments are the rank's other files, each as DESCRIPTOR=NAME.
For each process in the trace, it prints a line with the digest and one with the summary.
It caps its own memory, because an OOM kill would take the whole container and count as a restart of the pod.
"""

import os
import resource
import sys


def main() -> None:
    cap = int(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(10)
    import msgspec

    from rankscope.trace.digest import digest
    from rankscope.trace.readers.format import Beside, TraceError
    from rankscope.trace.summarise import summaries

    try:
        others = (argument.partition("=") for argument in sys.argv[2:])
        with open(0, "rb") as file:
            found = summaries(file, Beside(files={name: os.fdopen(int(number), "rb") for number, _, name in others}))
    except TraceError as error:
        sys.exit(f"it {error}")
    except MemoryError:
        sys.exit(f"it needs more than {cap >> 20} MiB; raise the chart's sidecar.resources.limits.memory.")
    for summary in found:
        sys.stdout.buffer.write(b"%b\n%b\n" % (msgspec.json.encode(digest(summary)), msgspec.json.encode(summary)))


if __name__ == "__main__":
    main()
