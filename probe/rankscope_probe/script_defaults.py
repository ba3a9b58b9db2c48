"""What the job's scripts would have put on PYTHONPATH, had they not found the probe there.

`export PYTHONPATH=${PYTHONPATH:-/app}` keeps Rankscope's value, and /app is lost. So the scripts that led to this
process are read twice, with that value and without it. Python 3.6 can parse this file.
"""

import os
import re

from .shell_reading import Files, Launch, is_python, launches
from .shell_words import UNKNOWN

_MAX_BYTES = 256 * 1024  # of a script
_MAX_ANCESTORS = 16
_MAKE_ASSIGNMENT = re.compile(r"^(?:export +)?(\w+) *([?:]?)= *([^#\n]*)", re.MULTILINE)
_USUAL_FOLDERS = ("/", "/usr/local/bin", "/usr/bin", "/app", "/opt", "/scripts")  # of an image's entrypoint


class LocalFiles(Files):
    max_characters = 1_000_000

    def script(self, path: str) -> "str | None":
        if UNKNOWN in path or not os.path.isfile(path):
            return None
        start = _read(path, 256)
        return None if "\0" in start else _read(path, _MAX_BYTES) or None

    def exists(self, path: str) -> "bool | None":
        return None if UNKNOWN in path else os.path.exists(path)

    def resolved(self, path: str) -> str:
        return path if UNKNOWN in path else os.path.realpath(path)


def corrected(entries: "list[str]", ours: "list[str]", told: "list[str] | None") -> "list[str] | None":
    """PYTHONPATH's entries as the job meant them, with `ours` still among them. None if no script was found.

    `told` is the working directory and the command, where those are known. An empty program is the image's entrypoint.
    """
    ancestors, own = _ancestors(ours), _words_of("self")
    seen = {word for words in (own, *(words for words, _ in ancestors)) for word in words}
    origins = [(words, variables, variables.get("PWD", "")) for words, variables in reversed(ancestors)]
    if told:
        variables = dict(os.environ, PYTHONPATH=":".join(entry for entry in entries if entry in ours))
        commands = [told[1:]] if told[1] else _entrypoints(told[0], told[2:] or own)
        origins[:0] = [(command, variables, told[0]) for command in commands]
    result = None
    for command, variables, likely_folder in origins:
        folder, actual = _first_folder(command, variables, likely_folder, seen)
        plain = {name: value for name, value in variables.items() if name != "PYTHONPATH"}
        meant = actual and _likeliest(launches(command, plain, folder, LocalFiles()), seen)
        if actual and meant:
            result = _merged(entries, ours, actual, meant)
            if result != entries:
                break
    if any(os.path.basename(words[0]) in ("make", "gmake") for words, _ in ancestors) and result in (None, entries):
        return [*entries, *(entry for entry in _make_s_default() if entry not in entries)]
    return result


def _make_s_default() -> "list[str]":
    """`export PYTHONPATH ?= ...` in the working directory's Makefile."""
    text = _read("GNUmakefile", _MAX_BYTES) or _read("makefile", _MAX_BYTES) or _read("Makefile", _MAX_BYTES)
    variables = dict(os.environ, CURDIR=os.getcwd(), PYTHONPATH="", **{"shell pwd": os.getcwd()})
    default = ""
    for name, sign, value in _MAKE_ASSIGNMENT.findall(text):
        value = re.sub(r"\$[({]([^)}]*)[)}]", lambda found: variables.get(found[1], UNKNOWN), value.strip())
        if (name, sign) == ("PYTHONPATH", "?"):
            default = value
        elif sign != "?" or name not in variables:
            variables[name] = value
    is_exported = re.search(r"^export(?: *$|\b.*\bPYTHONPATH\b)|^\.EXPORT_ALL_VARIABLES", text, re.MULTILINE)
    return [entry for entry in default.split(":") if entry and UNKNOWN not in entry] if is_exported else []


def _first_folder(
    command: "list[str]", variables: "dict[str, str]", likely: str, seen: "set[str]"
) -> "tuple[str, Launch | None]":
    """Where the command began, and its launch of this process. A script may have left that folder since."""
    found: list[tuple[str, Launch | None]] = []
    for folder in _folders(likely):
        launch = _likeliest(launches(command, variables, folder, LocalFiles()), seen)
        if launch and LocalFiles().resolved(launch.folder) == os.getcwd():
            return folder, launch
        found += [(folder, launch)] if launch else []
    return found[0] if found else ("", None)


def _folders(likely: str) -> "list[str]":
    return [folder for folder in dict.fromkeys((likely, os.environ.get("OLDPWD"), os.getcwd())) if folder]


def _likeliest(found: "dict[object, Launch]", seen: "set[str]") -> "Launch | None":
    """The launch that led to this process: the last of those that share the most words with it and its ancestors."""
    names = {os.path.basename(word) for word in seen}

    def likeness(launch: Launch) -> int:
        return sum(1 if os.path.basename(word) in names else -1 for word in launch.words if UNKNOWN not in word)

    in_shell_text = [launch for place, launch in found.items() if place]
    return max(reversed(in_shell_text), key=likeness, default=None)


def _merged(entries: "list[str]", ours: "list[str]", actual: Launch, meant: Launch) -> "list[str]":
    """What the reading missed, such as a path from `conda activate`, stays where it is."""
    lost = [entry for entry in meant.entries if entry not in (*entries, *actual.entries) and UNKNOWN not in entry]
    kept = [entry for entry in entries if entry in ours or entry in meant.entries or entry not in actual.entries]
    at = max(at for at, entry in enumerate(kept) if entry in ours) + 1
    return [*kept[:at], *lost, *kept[at:]]


def _ancestors(ours: "list[str]") -> "list[tuple[list[str], dict[str, str]]]":
    """The commands and first variables of those that had only our PYTHONPATH, the nearest first.

    A Python among them has already done this work for all above it.
    """
    found, pid = [], str(os.getppid())
    for _ in range(_MAX_ANCESTORS):
        words = _words_of(pid)
        if not words or is_python(words[0]):
            break
        pairs = (entry.partition("=") for entry in _read(f"/proc/{pid}/environ", _MAX_BYTES).split("\0"))
        variables = {name: value for name, _, value in pairs}
        if set(variables.get("PYTHONPATH", "").split(":")) <= set(ours):
            found.append((words, variables))
        pid = "".join(_read(f"/proc/{pid}/stat", 1024).rpartition(")")[2].split()[1:2])
    return found


def _entrypoints(folder: str, arguments: "list[str]") -> "list[list[str]]":
    """A script that ended in `exec` has left no trace but a shell's PWD, so it is looked for by its usual name."""
    commands = [arguments]
    for place in (*_folders(folder), *_USUAL_FOLDERS) if "PWD" in os.environ else ():
        names = sorted(os.listdir(place)) if os.access(place, os.R_OK) and os.path.isdir(place) else []
        commands += [[os.path.join(place, name), *arguments] for name in names if "entrypoint" in name.lower()]
    return commands


def _words_of(pid: str) -> "list[str]":
    return _read(f"/proc/{pid}/cmdline", _MAX_BYTES).split("\0")[:-1]


def _read(path: str, max_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(max_bytes))
    except OSError:
        return ""
