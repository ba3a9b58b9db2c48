"""Times and changes, as the report and the command line write them."""

from rankscope.records.analysis import Change

_MOST_GROWTH = 20  # times: beyond it, a percentage only says that there was next to nothing before


def duration(us: float, beside: float = 0) -> str:
    """With the unit and decimals of the time that it stands beside, so that a table's figures line up."""
    scale = abs(beside or us)
    if scale >= 1e7:
        return f"{us / 1e6:z,.2f} s"
    return f"{us / 1000:z,.{1 if scale >= 1000 or not scale else 3}f} ms"


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def growth(change: Change) -> str:
    if (difference := change.change_us) is None:
        return ""
    text = ("+" if difference > 0 else "") + duration(difference)
    if not change.before_us or difference > _MOST_GROWTH * change.before_us:
        return text
    percent = round(100 * difference / change.before_us)
    return f"{text} ({percent:{'+' * bool(percent)}d}%)"
