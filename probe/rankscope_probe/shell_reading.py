"""Which programs a command would start, and with which PYTHONPATH. It only reads the shell text, and runs none of it.

The webhook and `rankscope run` use this file too. Python 3.6 can parse it.
"""

import os

from . import shell_syntax as syntax
from .shell_words import UNKNOWN, Budget, Scope, holds, matches

_TOP_OF_A_CHECKOUT = ["git", "rev-parse", "--show-toplevel"]
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_NO_PROGRAMS = (":", "true", "trap", "umask", "ulimit", "wait", "shopt", "hash", "alias", "break", "continue", "popd")
_DECLARERS = ("export", "declare", "typeset", "local", "readonly")
_SUCCEEDS = "probably"  # a program's result: `a && b` goes on to b, but `if a` may go either way


class Files:
    """What is known of the file system: here nothing, as in the webhook."""

    max_characters = 150_000  # that one reading may go through

    def script(self, path: str) -> "str | None":
        return None

    def exists(self, path: str) -> "bool | None":
        return None

    def resolved(self, path: str) -> str:
        return path


class Launch:
    def __init__(self, words: "list[str]", python_path: "str | None", folder: str) -> None:
        self.words, self.folder = words, folder
        self.entries = python_path.split(":") if python_path else []  # an empty one means the working directory


def launches(command: "list[str]", variables: "dict[str, str]", folder: str, files: Files) -> "dict[object, Launch]":
    """In their order, by their place in the text. Raises OverflowError or RecursionError if it is too much."""
    shell = _Shell(_Reading(variables, files), dict(variables, PWD=folder), [])
    shell.start(command, dict(variables), None)
    return shell.reading.found


def is_python(word: str) -> bool:
    return os.path.basename(word).rstrip("0123456789.t") in ("python", "pypy")


def _leads_to_a_script(word: str) -> bool:
    return os.path.basename(word) in (*_SHELLS, "env", "sudo") or word.endswith((".sh", ".bash"))


def _assigned(word: str) -> str:
    """The variable that the word sets, if any."""
    name, sign, _ = word.partition("=")
    return name.rstrip("+") if sign and name.rstrip("+").isidentifier() else ""


class _Reading:
    def __init__(self, given: "dict[str, str]", files: Files) -> None:
        self.given, self.files = given, files
        self.found: dict[object, Launch] = {}
        self.budget = Budget(files.max_characters)

    def parse(self, text: str) -> syntax.Node:
        self.budget.spend(len(text))
        return syntax.parse(text)


class _Shell:
    def __init__(self, reading: _Reading, variables: "dict[str, str]", arguments: "list[str]") -> None:
        self.reading, self.variables, self.arguments = reading, variables, arguments
        self.exported = set(variables)
        self.exports_all = False
        self.functions: dict[str, syntax.Node] = {}
        self.output: list[str] = []
        self.left_by = ""  # exit, exec or return

    def copy(self) -> "_Shell":
        self.reading.budget.spend((len(self.variables) + len(self.functions) + len(self.arguments)) // 8)
        other = _Shell(self.reading, dict(self.variables), list(self.arguments))
        other.exported, other.exports_all, other.functions = set(self.exported), self.exports_all, dict(self.functions)
        other.output = self.output
        return other

    @property
    def scope(self) -> Scope:
        return Scope(self.variables, self.arguments, self._output_of, self.reading.budget)

    def _output_of(self, text: str) -> str:
        inner = self.copy()
        inner.output = []
        inner.run(self.reading.parse(text))
        return "\n".join(inner.output)

    def _path(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.variables.get("PWD", UNKNOWN), path))

    def run(self, node: syntax.Node) -> object:
        """Returns whether it succeeds: True, False, _SUCCEEDS, or None if that cannot be told."""
        self.reading.budget.spend(10 + len(self.variables) // 8)
        if self.left_by:
            return None
        if node.kind == syntax.SIMPLE:
            return self._simple(node)
        if node.kind == syntax.LIST:
            return self._list(node)
        if node.kind == syntax.SUBSHELL:
            return self.copy().run(node.parts[0])
        if node.kind == syntax.NOT:
            result = self.run(node.parts[0])
            return not result if isinstance(result, bool) else None
        if node.kind == syntax.IF:
            result = self.run(node.parts[0])
            self._one_of([node.parts[1 if result else 2]] if isinstance(result, bool) else node.parts[1:])
        elif node.kind == syntax.CASE:
            self._case(node)
        elif node.kind == syntax.LOOP:
            self.variables.update(dict.fromkeys(node.words, UNKNOWN))
            self._one_of([node.parts[0], syntax.parse("")])
        else:
            self.functions[node.words[0]] = node.parts[0]
        return _SUCCEEDS

    def _list(self, node: syntax.Node) -> object:
        result: object = True
        for at, part in enumerate(node.parts):
            operator = node.words[at]
            if operator in ("&&", "||") and result is None:
                self._one_of([part, syntax.parse("")])
            elif operator not in ("&&", "||") or bool(result) == (operator == "&&"):
                was_a_guess = operator == "&&" and result is _SUCCEEDS
                result = self.run(part)
                result = _SUCCEEDS if was_a_guess and result is True else result
        return result

    def _case(self, node: syntax.Node) -> None:
        subject, possible = self.scope.text("".join(node.words)), []
        for at in range(0, len(node.parts), 2):
            results = [matches(subject, self.scope.text(pattern)) for pattern in node.parts[at].words]
            if True in results or None in results:
                possible.append(node.parts[at + 1])
            if True in results:
                return self._one_of(possible)
        return self._one_of([*possible, syntax.parse("")])

    def _one_of(self, branches: "list[syntax.Node]") -> None:
        """Afterwards PYTHONPATH holds what any of them gave it, and another variable that they differ on is unknown."""
        shells = [self.copy() for _ in branches]
        for at, shell in enumerate(shells):
            shell.run(branches[at])
        first, *others = [shell for shell in shells if not shell.left_by] or shells
        for other in others:
            first.exported |= other.exported
            first.functions.update(other.functions)
            for name in {*first.variables, *other.variables}:
                values = first.variables.get(name), other.variables.get(name)
                if values[0] != values[1] and name == "PYTHONPATH":
                    first.variables[name] = ":".join(dict.fromkeys(":".join(filter(None, values)).split(":")))
                elif values[0] != values[1]:
                    first.set(name, UNKNOWN)
        vars(self).update(vars(first))

    def set(self, name: str, value: str) -> None:
        """The probe is given the variables that the script has exported, and so learns what a program printed."""
        is_a_result = UNKNOWN in value and name != "PYTHONPATH"
        self.variables[name] = self.reading.given.get(name, value) if is_a_result else value
        if self.exports_all:
            self.exported.add(name)

    def _assign(self, word: str) -> None:
        target, _, value = word.partition("=")
        before = self.variables.get(_assigned(word), "") if target.endswith("+") else ""
        self.set(_assigned(word), UNKNOWN if value.startswith("(") else before + self.scope.text(value))

    def _declare(self, words: "list[str]", exports: bool) -> None:
        for word in words:
            name = _assigned(word)
            if name:
                self._assign(word)
            else:
                name, sign, value = self.scope.text(word).partition("=")
                if sign:
                    self.set(name, value)
            if exports:
                self.exported.add(name)

    def _simple(self, node: syntax.Node) -> object:
        count = next((at for at, word in enumerate(node.words) if not _assigned(word)), len(node.words))
        assignments, rest = node.words[:count], node.words[count:]
        if rest and rest[0] in _DECLARERS:
            self._declare(rest[1:], exports=rest[0] == "export" or "-x" in rest)
            return True
        expand = (lambda word: [self.scope.text(word)]) if rest[:1] == ["[["] else self.scope.fields
        words = [field for word in rest for field in expand(word)]
        is_a_program = bool(words) and words[0] not in (*self.functions, ".", "source", "eval")
        target = self.copy() if is_a_program and assignments else self
        for word in assignments:
            target._assign(word)
            target.exported.update([_assigned(word)] if words else [])
        environment = {name: value for name, value in target.variables.items() if name in target.exported}
        return self._command(words, environment, node.place) if words else True

    def _command(self, words: "list[str]", environment: "dict[str, str]", place: object) -> object:
        name, rest = words[0], words[1:]
        operands = [word for word in rest if not word.startswith("-")]
        if name in self.functions:
            return self._call(self.functions[name], rest)
        if name.startswith("(("):
            return None
        if name in ("[", "[[", "test"):
            tested = rest if name == "test" else rest[:-1]
            return holds(tested, self.variables, lambda path: self.reading.files.exists(self._path(path)))
        if name in (".", "source") and rest:
            text = self.reading.files.script(self._path(rest[0]))
            if text is not None:
                return self._source(text, rest)
        if name in ("cd", "pushd"):
            self.variables["PWD"] = self._path(operands[0] if operands else self.variables.get("HOME", UNKNOWN))
        elif name == "eval":
            self.run(self.reading.parse(" ".join(rest)))
        elif name in ("unset", "read"):
            for variable in operands:
                self.variables.pop(variable, None)
                if name == "read":
                    self.set(variable, UNKNOWN)
        elif name == "shift":
            del self.arguments[1 : 1 + (int(rest[0]) if rest and rest[0].isdecimal() and len(rest[0]) < 9 else 1)]
        elif name == "set":
            self._set_options(rest)
        elif name in ("exit", "return"):
            self.left_by = name
        elif name not in _NO_PROGRAMS:
            printed = self._checkout() if words == _TOP_OF_A_CHECKOUT else self._printed_by(name, operands)
            self.output.append(UNKNOWN if printed is None else printed)
            if printed is None and (rest or name != "exec"):
                self.start(rest if name in ("exec", "command") and rest else words, environment, place)
                self.left_by = "exec" if name == "exec" else ""
                return _SUCCEEDS
        return True

    def _set_options(self, words: "list[str]") -> None:
        if "--" in words:
            self.arguments[1:] = words[words.index("--") + 1 :]
        for at, word in enumerate(words[: [*words, "--"].index("--")]):
            if word.startswith(("-", "+")) and ("a" in word or words[at + 1 : at + 2] == ["allexport"]):
                self.exports_all = word.startswith("-")

    def _checkout(self) -> str:
        parts = self.reading.files.resolved(self._path(".")).split("/")
        folders = ("/".join(parts[:end]) for end in range(len(parts), 0, -1))
        return next((folder or "/" for folder in folders if self.reading.files.exists(f"{folder}/.git")), UNKNOWN)

    def _printed_by(self, name: str, operands: "list[str]") -> "str | None":
        """For the commands that only work out a path or print a text."""
        if name == "echo":
            return " ".join(operands)
        if name == "printf":
            return operands[1] if len(operands) == 2 and operands[0] in ("%s", "%s\\n") else UNKNOWN
        if name == "pwd":
            return self._path(".")
        if name not in ("dirname", "basename", "realpath", "readlink"):
            return None
        if len(operands) != 1 or UNKNOWN in operands[0]:
            return UNKNOWN
        folder, last = os.path.split(operands[0].rstrip("/") or "/")
        known = {"dirname": folder or ".", "basename": last}
        return known[name] if name in known else self.reading.files.resolved(self._path(operands[0]))

    def _call(self, body: syntax.Node, arguments: "list[str] | None") -> object:
        before = self.arguments
        self.arguments = before if arguments is None else before[:1] + arguments
        self.run(body)
        self.arguments, self.left_by = before, "" if self.left_by == "return" else self.left_by
        return _SUCCEEDS

    def _source(self, text: str, words: "list[str]") -> object:
        before, self.variables["BASH_SOURCE"] = self.variables.get("BASH_SOURCE", ""), words[0]
        self._call(self.reading.parse(text), words[1:] or None)
        self.variables["BASH_SOURCE"] = before
        return _SUCCEEDS

    def start(self, words: "list[str]", environment: "dict[str, str]", place: object) -> None:
        """Follow a program into the shell text that it runs, or else note its launch."""
        name = os.path.basename(words[0])
        if name in ("env", "sudo"):
            words, environment = _through_a_wrapper(words, environment)
            return self.start(words, environment, place) if words else None
        if name in _SHELLS and self._start_a_shell(words, environment, place):
            return None
        if name not in _SHELLS and not is_python(name):
            folders = [""] if "/" in words[0] else environment.get("PATH", "").split(":")
            paths = [os.path.join(folder, words[0]) for folder in folders]
            path = next((path for path in paths if self.reading.files.exists(self._path(path))), None)
            text = path and self.reading.files.script(self._path(path))
            if path and text:
                interpreter = text[2:].partition("\n")[0].split() if text.startswith("#!") else []
                return self.start([*(interpreter or ["sh"]), path, *words[1:]], environment, place)
            for at, word in enumerate(words[1:], 1):  # such as tini, timeout or srun
                if is_python(word) or word.endswith(".py"):
                    break
                if _leads_to_a_script(word):
                    return self.start(words[at:], environment, place)
        self.reading.found[place] = Launch(words, environment.get("PYTHONPATH"), self._path("."))
        return None

    def _start_a_shell(self, words: "list[str]", environment: "dict[str, str]", place: object) -> bool:
        at, is_inline = 1, False
        while at < len(words) and words[at].startswith(("-", "+")):
            is_short = not words[at].startswith("--")
            is_inline = is_inline or (is_short and "c" in words[at])
            at += 2 if is_short and words[at].endswith(("o", "O")) else 1
        if at >= len(words):
            return False
        text = words[at] if is_inline else self.reading.files.script(self._path(words[at]))
        if text is None:
            return False
        arguments = (words[at + 1 :] or words[:1]) if is_inline else words[at:]
        variables = dict(environment, PWD=self._path("."), BASH_SOURCE="" if is_inline else words[at])
        _Shell(self.reading, variables, arguments).run(self.reading.parse(text))
        return True


def _through_a_wrapper(words: "list[str]", environment: "dict[str, str]") -> "tuple[list[str], dict[str, str]]":
    """The command of `env` or `sudo`, and its variables. sudo drops PYTHONPATH even with -E."""
    environment, at = dict(environment), 1
    if os.path.basename(words[0]) == "sudo":
        environment.pop("PYTHONPATH", None)
    while at < len(words) and (words[at].startswith("-") or _assigned(words[at])):
        option, _, value = words[at].partition("=")
        if option in ("-u", "--unset", "-C", "--chdir") and not value:
            at += 1
            value = "".join(words[at : at + 1])
        if option in ("-", "-i", "--ignore-environment"):
            environment.clear()
        elif option.startswith(("-u", "--unset")):
            environment.pop(value or option[2:], None)
        elif not option.startswith("-"):
            environment[option] = value
        at += 1
    return words[at:], environment
