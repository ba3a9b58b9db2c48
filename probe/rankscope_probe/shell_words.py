"""What a shell would make of a word, and of a test. Nothing is run. Python 3.6 can parse this file."""

from .shell_syntax import end_of

TYPE_CHECKING = False  # so that nothing more is imported into every process
if TYPE_CHECKING:
    from collections.abc import Callable

UNKNOWN = "\0"  # stands for text that only running a program would give

_BREAK = "\1"  # between two fields
_QUOTED = "\2"  # keeps a field that is empty
_MAX_TESTED = 50  # words of one test
_MAX_MATCHED = 300  # characters of a pattern, or of a text that is matched with one


class Budget:
    """Anyone's text reaches the webhook, and a few words can double a variable without end."""

    def __init__(self, characters: int) -> None:
        self._left = characters

    def spend(self, characters: int) -> None:
        self._left -= characters
        if self._left < 0:
            raise OverflowError("The shell text is too much to read.")


class Scope:
    def __init__(
        self, variables: "dict[str, str]", arguments: "list[str]", output_of: "Callable[[str], str]", budget: Budget
    ) -> None:
        """`arguments` begin with $0. `output_of` gives what a command substitution's text would print."""
        self._variables, self._arguments, self._output_of, self._budget = variables, arguments, output_of, budget

    def fields(self, word: str) -> "list[str]":
        if word == '"$@"' or word == '"${@}"':
            self._budget.spend(sum(len(argument) + 1 for argument in self._arguments))
            return self._arguments[1:]
        return [field.replace(_QUOTED, "") for field in self._expand(word, False).split(_BREAK) if field]

    def text(self, word: str) -> str:
        """As in an assignment, where nothing is split."""
        return self._expand(word, False).replace(_QUOTED, "").replace(_BREAK, " ")

    def _expand(self, word: str, in_quotes: bool) -> str:
        if not in_quotes and (word == "~" or word.startswith("~/")):
            word = '"$HOME"' + word[1:]
        pieces, at = [], 0
        while at < len(word):
            end = end_of(word, at, in_quotes)
            if word[at:end] == "$" and end < len(word):
                end += len(_name_at(word[end:], max_digits=1))
            pieces.append(self._piece(word[at:end], in_quotes))
            self._budget.spend(end - at + len(pieces[-1]) // 8)
            at = end
        return "".join(pieces)

    def _piece(self, piece: str, in_quotes: bool) -> str:
        if len(piece) == 1 or piece[0] not in "\\'\"`$":
            return piece
        if piece[0] == "\\":
            return "" if piece[1] == "\n" else piece if in_quotes and piece[1] not in '$`"\\' else piece[1]
        if piece[0] in "'\"":
            return _QUOTED + (piece[1:-1] if piece[0] == "'" else self._expand(piece[1:-1], True))
        if piece.startswith("${"):
            return self._parameter(piece[2:-1], in_quotes)
        if piece.startswith("$(("):
            return UNKNOWN
        if piece.startswith(("$(", "`")):
            return _split(self._output_of(piece[2:-1] if piece[0] == "$" else piece[1:-1]), in_quotes)
        return self._parameter(piece[1:], in_quotes)

    def _value(self, name: str) -> "str | None":
        if name.isdecimal():
            return self._arguments[int(name)] if int(name) < len(self._arguments) else None
        if name in ("@", "*"):
            return " ".join(self._arguments[1:])
        if name == "#":
            return str(len(self._arguments) - 1)
        return self._variables.get(name) if name.isidentifier() else UNKNOWN

    def _parameter(self, inside: str, in_quotes: bool) -> str:
        name = _name_at(inside, max_digits=9)
        value, rest = self._value(name), inside[len(name) :]
        rest = rest[3:] if rest.startswith("[0]") else rest
        is_missing = value is None or (rest.startswith(":") and not value)
        rest = rest[1:] if rest.startswith((":-", ":=", ":+", ":?")) else rest
        sign, other = rest[:1], rest[1:]
        if sign == "=" and is_missing:
            value = self._variables[name] = self.text(other)
        elif (sign == "-" and is_missing) or (sign == "+" and not is_missing):
            return self._expand(other, in_quotes)
        elif sign == "+":
            value = ""
        elif sign in ("%", "#") and name != "#":
            self._budget.spend(5 * len(value or ""))
            value = _trimmed(value or "", self.text(other.lstrip(sign)), sign == "%", longest=other.startswith(sign))
        elif sign not in ("", "-", "=", "?"):
            value = UNKNOWN
        return _split(value or "", in_quotes)


def _name_at(text: str, max_digits: int) -> str:
    if text.startswith(tuple("@*#?$!-")):
        return text[0]
    digits = "0123456789"
    if text.startswith(tuple(digits)):
        return text[: min(max_digits, len(text) - len(text.lstrip(digits)))]
    return text[: next((at for at, letter in enumerate(text) if not (letter.isalnum() or letter == "_")), len(text))]


def _split(value: str, in_quotes: bool) -> str:
    return value if in_quotes else value.replace(" ", _BREAK).replace("\n", _BREAK)


def matches(text: str, pattern: str) -> "bool | None":
    """None if it cannot be told."""
    from fnmatch import fnmatchcase

    return (
        None if UNKNOWN in text + pattern or max(len(text), len(pattern)) > _MAX_MATCHED else fnmatchcase(text, pattern)
    )


def _trimmed(value: str, pattern: str, at_the_end: bool, longest: bool) -> str:
    if matches(value, pattern) is None:
        return UNKNOWN
    for length in sorted(range(len(value) + 1), reverse=longest):
        cut = len(value) - length if at_the_end else length
        if matches(value[cut:] if at_the_end else value[:cut], pattern):
            return value[:cut] if at_the_end else value[cut:]
    return value


def holds(words: "list[str]", variables: "dict[str, str]", exists: "Callable[[str], bool | None]") -> "bool | None":
    """The result of `test` with these words, or None if it cannot be told."""
    if len(words) > _MAX_TESTED:
        return None
    for operators, decisive in (("||", "-o"), True), (("&&", "-a"), False):
        at = next((at for at, word in enumerate(words) if word in operators), 0)
        if at:
            sides = holds(words[:at], variables, exists), holds(words[at + 1 :], variables, exists)
            return decisive if decisive in sides else None if None in sides else not decisive
    if len(words) > 1 and words[0] == "!":
        inner = holds(words[1:], variables, exists)
        return None if inner is None else not inner
    if any(UNKNOWN in word for word in words):
        return None
    if len(words) < 2:
        return any(words)
    if len(words) == 2:
        if words[0] in ("-d", "-e", "-f", "-r", "-x"):
            return exists(words[1])
        return {"-z": not words[1], "-n": bool(words[1]), "-v": words[1] in variables}.get(words[0])
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        is_equal = matches(words[0], words[2]) if "*" in words[2] else words[0] == words[2]
        return None if is_equal is None else is_equal != (words[1] == "!=")
    return None
