"""Small pieces of the sentences that users read."""

from collections.abc import Iterable, Mapping

from rankscope_probe import credentials


def redact(text: str) -> str:
    """Drop credentials, and the query of every URL. Call it before `clip`: half a credential has no known shape."""
    return credentials.scrub(text)


def without_secrets_of(variables: Mapping[str, str], text: str) -> str:
    """By their values, which need have no shape."""
    return credentials.without_secrets_of(variables.items(), text)


def plain(text: str) -> str:
    """Spell out every character that a terminal might obey."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def excerpt(text: str, limit: int) -> str:
    """Another program's words, as a part of our sentence: on one line, and with no credentials and no full stop."""
    return clip(redact(" ".join(text.split())), limit).rstrip(".")


def capitalised(text: str) -> str:
    """Unlike str.capitalize, it leaves names such as GPU as they are."""
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    """With a full stop, which a verdict or another program's error may or may not have."""
    return f"{text.rstrip('.')}."


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def some(items: Iterable[object], limit: int = 4, more: int = 0) -> str:
    """`more` counts others, which are not among the items."""
    listed = list(items)
    more += max(0, len(listed) - limit)
    return ", ".join(map(str, listed[:limit])) + (f" and {more:,} more" if more else "")


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if number < 1024:
            return f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:.1f} GiB"


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
