"""A line of source code. `Frame` is the one that is passed around; the others only add to it or store it."""

from rankscope.records.base import Label, Row, Share


class Frame(Row, frozen=True):
    function: Label
    file: Label
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"

    @property
    def where(self) -> "Where":
        return Where(self.function, self.file.rpartition("/")[2], self.line)

    def clipped(self) -> "Frame":
        return Frame(self.function[:80], self.file[-120:], self.line)

    def as_place(self, activity: str, share: float = 1, may_be_python: bool = False) -> "Place":
        return Place(self.function, self.file, self.line, activity, share, may_be_python)


class Where(Frame, array_like=False, frozen=True):
    """A frame as a finding stores it: with its keys, and without its file's folder."""


class Place(Frame, frozen=True):
    """The innermost frame of the user's own code, and the share of the time that was spent there."""

    activity: Label  # one of the words in stacks/frames.py
    share: Share
    may_be_python: bool = False  # inside the model, in a function that neither calls torch's Python nor is an operator

    @property
    def frame(self) -> Frame:
        return Frame(self.function, self.file, self.line)
