"""One round of a job's arrivals, and by how much each rank was later in it than its peers. No I/O."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from math import log2, nan

import msgspec
import numpy as np

from rankscope import thresholds
from rankscope.diagnosis import late_device
from rankscope.records.analysis import Cause
from rankscope.records.gpu import GpuId
from rankscope.records.pulses import Arrival, Lead
from rankscope.records.step_marks import MARKS, StepMarks

Blame = tuple[Cause | None, GpuId | None]
Delays = dict[int, tuple[float, bool]]  # by rank: its seconds, and whether they stand out from the noise

_MAX_ARRIVALS = 32  # of a rank
_UNKNOWN = nan, nan
_WIDTH = 2 + 2 * len(MARKS)
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Arrival).decode


def _table(rows: "array[float]") -> np.ndarray:
    """A line for each `_row`."""
    return np.frombuffer(rows).reshape(-1, _WIDTH)


class _Leads:
    """How far each rank's mean lead is behind the usual one, by mark and rank. NaN where one of its arrivals lacks it.

    All marks are worked out at once, since for a small job the calls to numpy cost more than the numbers.
    """

    def __init__(self, table: np.ndarray) -> None:
        table = table[table[:, 0].argsort(kind="stable")]
        firsts = np.flatnonzero(np.concatenate(([True], table[1:, 0] != table[:-1, 0])))
        self.ranks, steps = table[firsts, 0].astype(int), np.add.reduceat(table[:, 1], firsts)
        means = np.add.reduceat(table[:, 2:] * table[:, 1:2], firsts).T / steps
        seconds, variances = means[::2], means[1::2] / steps / 0.8**2  # a trimmed mean's is larger than a plain one's
        is_known = ~np.isnan(seconds)
        self._known = is_known.sum(axis=1)
        known = np.maximum(self._known, 1)
        self._delays = seconds - np.sort(seconds)[np.arange(len(MARKS)), (known - 1) // 2, None]
        noise = (variances.sum(axis=1, where=is_known) / known * (1 + 2 / known)) ** 0.5
        self._is_clear = self._delays > (thresholds.LATE_ABOVE_NOISE + log2(len(self.ranks)) / 8) * noise[:, None]
        self._usual = (self._delays == 0).argmax(axis=1).tolist()

    def delays_at(self, mark: int, asked: Collection[int]) -> Delays:
        """Of the usual rank, those that were asked for, and those above the noise, which grows with the ranks."""
        if self._known[mark] < max(2, thresholds.ROUND_QUORUM * len(self.ranks)):
            return {}
        delays, is_clear = self._delays[mark], self._is_clear[mark]
        told = is_clear | (np.isin(self.ranks, list(asked)) & ~np.isnan(delays) if asked else False)
        told[self._usual[mark]] = True
        figures = zip(delays[told].tolist(), is_clear[told].tolist(), strict=True)
        return dict(zip(self.ranks[told].tolist(), figures, strict=True))


def _row(arrival: Arrival, leads: Sequence[Lead | None]) -> list[float]:
    row: list[float] = [arrival.rank, arrival.steps]
    for lead in leads:
        row += (lead.seconds, lead.variance) if lead else _UNKNOWN
    return row if len(leads) == len(MARKS) else [*row, *_UNKNOWN * len(MARKS)][:_WIDTH]


class Round:
    """It holds numbers in arrays, since a large job's round has 100,000 arrivals."""

    def __init__(self) -> None:
        self.heard: dict[int, int] = {}  # how many arrivals of each rank
        self._rows = array("d")
        self._senders, self._rows_without_sends = array("q"), array("d")  # where in the others each of these belongs
        self._of_devices: dict[int, bytes] = {}  # each rank's latest. Encoded, it takes a quarter of the memory.

    def add(self, arrivals: Iterable[Arrival]) -> None:
        heard = self.heard
        for arrival in arrivals:
            if (count := heard.get(arrival.rank, 0)) >= _MAX_ARRIVALS:
                continue
            heard[arrival.rank] = count + 1
            if arrival.own_leads:
                self._senders.append(len(self._rows) // _WIDTH)
                self._rows_without_sends.fromlist(_row(arrival, arrival.own_leads))
            self._rows.fromlist(_row(arrival, arrival.leads))
            if arrival.device:
                self._of_devices[arrival.rank] = _encode(arrival)

    @property
    def steps(self) -> int:
        """Of the rank that was heard first."""
        table = _table(self._rows)
        return int(table[table[:, 0] == table[0, 0], 1].sum())

    @cached_property
    def _leads(self) -> tuple[_Leads, _Leads | None]:
        """Without the sends, and with them if there are any. Only a round that is over is asked."""
        table = _table(self._rows)
        if not self._senders:
            return _Leads(table), None
        own = table.copy()
        own[self._senders] = _table(self._rows_without_sends)
        return _Leads(own), _Leads(table)

    def delays(self, marks: Iterable[int], asked: Collection[int]) -> Delays:
        """Each rank's at its worst mark. It has the ranks of `_Leads.delays_at`.

        A rank that waits in `recv` is late only by what it adds itself, and only as far as its peers then wait for it.
        """
        delays: Delays = {}
        own, with_sends = self._leads
        for mark in marks:
            found = own.delays_at(mark, asked)
            if with_sends:
                whole = with_sends.delays_at(mark, found)
                found = {rank: (min(whole[rank][0], found[rank][0]), found[rank][1]) for rank in found if rank in whole}
            for rank, delay in found.items():
                if rank not in delays or delay[::-1] > delays[rank][::-1]:
                    delays[rank] = delay
        return delays

    def causes(self, late: Iterable[int], step_seconds: float) -> dict[int, Blame]:
        """Of those that have a device."""
        some = map(_decode, list(self._of_devices.values())[:: len(self._of_devices) // thresholds.ROUND_RANKS | 1])
        if not (peers := [marks for arrival in some if (marks := _of_a_device(arrival, step_seconds))]):
            return {}
        usual = late_device.typical(peers)
        arrivals = {rank: _decode(self._of_devices[rank]) for rank in late if rank in self._of_devices}
        marked = ((rank, _of_a_device(arrival, step_seconds)) for rank, arrival in arrivals.items())
        causes = {rank: late_device.cause_of(marks, usual) for rank, marks in marked if marks}
        return {rank: (cause, arrivals[rank].gpu if cause is Cause.COMPUTE else None) for rank, cause in causes.items()}


def _of_a_device(arrival: Arrival, step_seconds: float) -> StepMarks | None:
    if not (device := arrival.device) or min(len(arrival.leads), len(device.idle)) < len(MARKS):
        return None
    batch, backward, collective, optimizer, gradients = (
        lead.seconds if lead else None for lead in arrival.leads[: len(MARKS)]
    )
    idle = tuple(device.idle)
    return StepMarks(step_seconds, batch, backward, collective, optimizer, device.loading, gradients, idle, device.busy)
