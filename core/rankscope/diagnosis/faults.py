"""Whose fault an exception is, and what to do about it."""

import re
from typing import NamedTuple

from rankscope.records.analysis import Fault
from rankscope.records.pulses import Ending


class Blame(NamedTuple):
    fault: Fault
    advice: str


MORE_MEMORY = "Raise the container's memory limit, or use fewer loader workers."
MORE_SHARED_MEMORY = "Mount a larger /dev/shm, as an emptyDir with medium: Memory, or use fewer loader workers."
_SERVICE = "Check the network, and the storage or service that this line calls. Then try again."

# Each pattern is for "exception: message". The first that fits counts.
_BY_WORDS = [
    (re.compile(words), Blame(fault, advice))
    for words, fault, advice in (
        (
            r"(?i)/dev/shm|insufficient shared memory|out of shared memory|allocate shared memory|</torch_\w+>.*space",
            Fault.LIMIT,
            MORE_SHARED_MEMORY,
        ),
        (
            r"Too many open files|received 0 items of ancdata",
            Fault.LIMIT,
            "Raise the limit on open files (ulimit -n), or find what keeps files or a loader's batches open.",
        ),
        (
            r"No space left on device|Disk quota exceeded|File too large|Not enough disk space"
            r"|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+",
            Fault.LIMIT,
            "Free or enlarge the volume that this line writes to, or keep fewer checkpoints.",
        ),
        (r"^\w*MemoryError|[Cc]an(no|')t allocate memory|bad_alloc|not enough memory", Fault.LIMIT, MORE_MEMORY),
        (
            r"can't start new thread|Thread creation failed|pthread_create failed",
            Fault.LIMIT,
            "Raise the pod's limit on processes, or use fewer threads and loader workers.",
        ),
        (
            r"\b40[134] Client Error|HTTP Error 40[134]|AccessDenied|NoSuch(Key|Bucket)"
            r"|^(GatedRepo|NoCredentials)Error",
            Fault.CODE,
            "Check the name that this line asks for, and the job's credentials.",
        ),
        (
            r"[Aa]ddress already in use|EADDRINUSE",
            Fault.CLUSTER,
            "Another process holds that port. Try again, or choose another port.",
        ),
        (
            r"Stale file handle|Input/output error|Transport endpoint is not connected"
            r"|^(\w*Connect\w*(Error|Timeout)|ReadTimeout\w*|URLError|SSLError|gaierror|IncompleteRead|RemoteDisconnected"
            r"|ChunkedEncodingError|Dist(Network|Store)Error)\b|Name or service not known|failure in name resolution"
            r"|Network is unreachable|No route to host|Connection (refused|timed out)|^TimeoutError: timed out"
            r"|(HTTP Error|status code:?) (429|5\d\d)|\b(429 Client|5\d\d Server) Error|SlowDown|ServiceUnavailable"
            r"|ncclSystemError|ncclRemoteError",
            Fault.CLUSTER,
            _SERVICE,
        ),
        (
            r"^(UnidentifiedImageError|DecompressionBombError|UnicodeDecodeError|JSONDecodeError"
            r"|UnpicklingError(?!: Weights)"
            r"|BadZipFile|BadGzipFile|ArrowInvalid|ParserError|LibsndfileError|SafetensorError)\b"
            r"|image file is truncated|PytorchStreamReader failed|Ran out of input|Compressed file ended",
            Fault.DATA,
            "Find the file or the sample that this line was reading, and repair or skip it.",
        ),
    )
]
_IN_A_LOADER = re.compile(r"(^|/)torch/utils/data/_utils/(fetch|collate|worker)\.py")
_NEVER_THE_DATA = ("NameError", "UnboundLocalError", "ImportError", "ModuleNotFoundError", "NotImplementedError")
_RECEIVES_TENSORS = "torch/multiprocessing/reductions.py"
_OF_THE_SENDER = Blame(
    Fault.UNKNOWN,
    "The process that sent this tensor, such as a loader's worker, has failed or ended. Look for its error earlier in "
    "the log, and check the limits on open files and /dev/shm.",
)


def of_an_exception(ending: Ending) -> Blame:
    text = f"{ending.exception}: {ending.message}"
    found = next((blame for words, blame in _BY_WORDS if words.search(text)), None)
    if takes_a_shared_tensor(ending) and not (found and found.fault is Fault.LIMIT):
        return _OF_THE_SENDER
    if found:
        return found
    # A reader may give None for a file that it cannot decode.
    is_a_typo = ending.exception == "AttributeError" and "'NoneType' object" not in ending.message
    if ending.exception not in _NEVER_THE_DATA and not is_a_typo and is_in_a_loader(ending):
        return Blame(Fault.DATA, "Find the sample that this line was loading. Repair it, or have the dataset skip it.")
    return Blame(Fault.CODE, "Fix that line, or the input that reached it.")


def is_in_a_loader(ending: Ending) -> bool:
    return any(_IN_A_LOADER.search(frame.file) for frame in ending.stack)


def takes_a_shared_tensor(ending: Ending) -> bool:
    """The worker that sends it keeps its own error, and the rank sees only a connection that has closed."""
    return bool(ending.exception) and any(frame.file.endswith(_RECEIVES_TENSORS) for frame in ending.stack)
