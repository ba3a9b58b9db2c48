"""Shell text as a tree, as far as entrypoint scripts use the language. No I/O.

It runs as Python starts, so it imports nothing, and Python 3.6 can parse it. Text that is not valid gives some tree.
"""

SIMPLE, LIST, IF, CASE, LOOP, SUBSHELL, FUNCTION, NOT = "simple", "list", "if", "case", "loop", "()", "function", "!"

_OPERATORS = ("&&", "||", ";;", ";", "&", "|", "(", ")", "\n")
_CLOSERS = {"$(": ")", "${": "}", "=(": ")", "<(": ")", ">(": ")"}


class Node:
    """The words are as they were written, with their quotes.

    | Kind     | words                           | parts                                       |
    | LIST     | the operator before each part   | the commands                                |
    | IF       |                                 | the condition, then, else                   |
    | CASE     | the subject                     | a LIST for each arm, after its patterns     |
    | LOOP     | the variable of a `for`, if any | the body                                    |
    | FUNCTION | its name                        | the body                                    |
    """

    def __init__(self, kind: str, words: "list[str]", parts: "list[Node]", place: object = None) -> None:
        self.kind, self.words, self.parts = kind, words, parts
        self.place = place  # of a SIMPLE command: equal in two readings of one text


def parse(text: str) -> Node:
    return _Parser(text).commands()


def end_of(text: str, at: int, in_quotes: bool = False) -> int:
    """The index after the character at `at`, or after all of the quotation or expansion that it opens."""
    first, pair = text[at], text[at : at + 2]
    if first == "\\":
        return at + 2
    if first == "`" or (first == "'" and not in_quotes):
        return text.find(first, at + 1) + 1 or len(text)
    if first == '"':
        closer, at = '"', at + 1
    elif pair in _CLOSERS and (first == "$" or not in_quotes):
        closer, at = _CLOSERS[pair], at + 2
    else:
        return at + 1
    depth = 0
    while at < len(text) and (text[at] != closer or depth):
        if closer == ")":
            depth += {"(": 1, ")": -1}.get(text[at], 0)
        at = end_of(text, at, in_quotes=closer == '"')
    return at + 1


def _word_at(text: str, at: int) -> str:
    if text.startswith("((", at):  # arithmetic, which ends as $(( does
        return text[at : at + end_of("$" + text[at:], 0) - 1]
    end = at
    while end < len(text) and (text[end] not in " \t\n;&|()<>" or text[end : end + 2] in _CLOSERS):
        end = end_of(text, end)
    return text[at:end]


def _tokens(text: str) -> "list[str]":
    """Words and operators, without comments, redirections and here-documents."""
    found: list[str] = []
    documents: list[str] = []  # the line that ends each of those which begin on the next line
    at = 0
    while at < len(text):
        word = "" if text.startswith(("#", "\\\n"), at) else _word_at(text, at)
        if word:
            at += len(word)
            if not (word.isdigit() and text.startswith(("<", ">"), at)):
                found.append(word)
        elif text[at] == "#":
            at = _end_of_line(text, at)
        elif text.startswith(("<", ">", "&>"), at):
            start = at
            while at < len(text) and text[at] in "<>&|- \t":
                at += 1
            signs = text[start:at].strip()
            target = "" if signs.endswith("&-") else _word_at(text, at)
            at += len(target)
            if signs in ("<<", "<<-"):
                documents.append(target.strip("'\"\\"))
        elif text.startswith(_OPERATORS, at):
            found.append(next(operator for operator in _OPERATORS if text.startswith(operator, at)))
            at += len(found[-1])
            while found[-1] == "\n" and documents and at < len(text):
                end = _end_of_line(text, at)
                if text[at:end].strip() == documents[0]:
                    del documents[0]
                at = end + 1
        else:
            at = end_of(text, at)
    return found


def _end_of_line(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at = text, _tokens(text), 0

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else ""

    def _take(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _words_before(self, *ends: str) -> "list[str]":
        words = []
        while self._peek() not in ("", *ends):
            words.append(self._take())
        return words

    def _block(self, *ends: str) -> Node:
        """After its opening word, and with its closing one."""
        body = self.commands(*ends)
        self._take()
        return body

    def commands(self, *ends: str) -> Node:
        node, operator = Node(LIST, [], []), ";"
        while self._peek() not in ("", *ends):
            if self._peek() in _OPERATORS and self._peek() != "(":
                taken = self._take()
                operator = operator if taken == "\n" else taken
            else:
                node.words.append(operator)
                node.parts.append(self._command())
                operator = ";"
        return node

    def _command(self) -> Node:
        first = self._take()
        if first == "if":
            return self._if()
        if first == "case":
            return self._case()
        if first in ("for", "while", "until"):
            variable = self._words_before("do")[:1] if first == "for" else []
            self._block("do")
            return Node(LOOP, variable, [self._block("done")])
        if first == "{":
            return self._block("}")
        if first == "(":
            return Node(SUBSHELL, [], [self._block(")")])
        if first == "!":
            return Node(NOT, [], [self._command()])
        if first == "function" or (self._peek(), self._peek(1)) == ("(", ")"):
            name = self._take() if first == "function" else first
            while (self._peek(), self._peek(1)) == ("(", ")") or self._peek() in (")", "\n"):
                self._take()
            return Node(FUNCTION, [name], [self._command()])
        rest = [*self._words_before("]]"), self._take()] if first == "[[" else self._words_before(*_OPERATORS)
        return Node(SIMPLE, [first, *rest], [], (self._text, self._at))

    def _if(self) -> Node:
        condition, then = self._block("then"), self._block("elif", "else", "fi")
        last = self._peek(-1)
        otherwise = self._if() if last == "elif" else self._block("fi") if last == "else" else Node(LIST, [], [])
        return Node(IF, [], [condition, then, otherwise])

    def _case(self) -> Node:
        node = Node(CASE, self._words_before("in")[:1], [])
        self._take()
        while True:
            patterns = [word for word in self._words_before(")", "esac") if word not in _OPERATORS]
            if self._take() != ")":
                return node
            node.parts += [Node(SIMPLE, patterns, []), self.commands(";;", "esac")]
