"""The time line of a data-parallel job whose ranks meet in one all-reduce a step, for the builders of profiles."""

USUAL_MS = {"input": 1, "host": 1, "forward": 30, "backward": 60, "all_reduce": 4, "optimizer": 4}


def timeline(ranks, steps=12, **more):
    """For each rank and step, the start and end of each part in microseconds.

    `more` has the extra milliseconds in a part, by rank.
    """
    found, now = [[] for _ in range(ranks)], 1000.0
    for _ in range(steps):
        for rank, own in enumerate(found):
            at, parts = now, {}
            for part in ("input", "host", "forward", "backward"):
                parts[part] = at, (at := at + 1000 * (USUAL_MS[part] + more.get(part, {}).get(rank, 0)))
            own.append(parts)
        met = max(own[-1]["backward"][1] for own in found) + 1000 * USUAL_MS["all_reduce"]
        now = met + 1000 * USUAL_MS["optimizer"]
        for own in found:
            own[-1] |= {"all_reduce": (own[-1]["backward"][1], met), "optimizer": (met, now)}
    return found


def pieces(span, number):
    start, length = span[0], (span[1] - span[0]) / number
    return [(start + at * length, start + (at + 1) * length) for at in range(number)]
