"""The commands that a sentence tells its reader to run."""

import re

_COMMAND = re.compile(
    r"(?:(?<=\bwith )|(?<=\b[Rr]un )|(?<=\bSee )|(?<=: ))"
    r"((?:kubectl|rankscope|gcloud|nvidia-smi(?= -))(?: (?!(?:and|or|on|to|again)\b)[\w=/:-]+(?:\.[\w=/:-]+)*)+)"
)


def pieces(sentence: object) -> list[str]:
    """Every second one is a command. None holds a character that means something to a shell."""
    return _COMMAND.split(str(sentence))
