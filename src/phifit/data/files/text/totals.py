"""Telling totals from data, in one pass over a file of any size.

A row is compared with its group, with the rows since the last total, and with all rows. The more its caption
and its place suggest a total, the less its numbers have to show. Where they are divided, the file is refused.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.files.text.blocks import TextBlock
from phifit.data.files.text.captions import CAPTION, Caption
from phifit.errors import DataError

Verdict = Literal["data", "doubt", "total"]

#: A spreadsheet adds up the values, but exports them rounded. A caption excuses more of that.
_TOLERANCE, _MARKED_TOLERANCE = 1e-3, 1e-2
#: The standard deviations of rounding by which a sum may be off; and where they come to over a hundredth of
#: it, how many, up to what share.
_DEVIATIONS, _COARSE, _COARSE_TOLERANCE = 3.0, 2.5, 0.08
#: Fewer terms than this add up by chance too often to leave a row out, as in 10, 20, 30, 60.
_TERMS, _MARKED_TERMS = 10, 3
#: Each term of a doubling series is the sum of those before it, and twice the largest.
_TIMES_LARGEST = 2.5
#: From this many terms on, a doubling series is within the tolerance of its sum wherever it starts.
_DOUBLINGS = 7
#: A peer of some rows is at most this many times their largest, and this share of their sum: a total is half
#: the sum where subtotals are among the rows.
_PEER_TIMES, _PEER_SHARE = 1.5, 0.49
#: The odds against a coincidence that the digits must give, where terms of both signs keep the sum small.
_ODDS = 1e6
#: Rows are searched in windows that grow while there is no total.
_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 8, 1 << 16
#: The last rows of a file, where a total is most likely.
_END = 3
_ADDS_UP = "is the sum of the other rows to within rounding, so it may be a total without a caption"


class Tally(NamedTuple):
    """Some rows, column by column. `terms` are the values other than zero, counted until they are many."""

    rows: int
    sums: Floats
    counts: Floats
    terms: Floats
    low: Floats
    high: Floats

    @property
    def largest(self) -> Floats:
        return np.fmax(-self.low, self.high)

    def plus(self, other: "Tally") -> "Tally":
        added = (one + another for one, another in zip(self[1:4], other[1:4], strict=True))
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Tally(self.rows + other.rows, *added, low, high)  # type: ignore[call-arg]

    def are_sums(self, row: Floats, tolerance: Floats) -> Mask:
        return abs(row - self.sums) <= tolerance + 1e-12 * self.counts * np.nan_to_num(self.largest)

    def are_means(self, row: Floats) -> Mask:
        tolerance = np.clip(_last_digit(row) / 2, _TOLERANCE * abs(row), 5 * _MARKED_TOLERANCE * abs(row))
        return abs(row - self.sums / self.counts) <= tolerance

    def allow(self, row: Floats, hidden: bool = False) -> Mask:
        """Where a total could have this number: as a rate, or as a sum with terms that are not shown."""
        beyond = (row * self.sums > 0) & (abs(row) >= abs(self.sums)) & (hidden | (self.counts < self.rows))
        return (self.low <= row) & (row <= self.high) | beyond | np.isnan(row + self.low)

    def has_peer(self, row: Floats) -> bool:
        """Whether every number is too small for a sum, and one lies where no mean or rate can."""
        slack = _MARKED_TOLERANCE * abs(row)
        outside = (row < self.low - slack) | (row > self.high + slack)
        small = (abs(row) <= _PEER_TIMES * self.largest) & (row / self.sums < _PEER_SHARE)
        return bool(self.rows > 1 and outside.any() and small[outside].all())

    def continue_series(self, row: Floats) -> Mask:
        """Where a sum is just the next level of a series: 1, 2, 3, or one that doubles."""
        share = self.largest / abs(row)
        first = np.fmin(abs(self.low), abs(self.high))
        doubles = (self.terms >= _DOUBLINGS) | np.isclose(first * 2 ** (self.terms - 1), abs(row), atol=0)
        return np.isclose(share, 2 / 3) & (self.terms == 2) | np.isclose(share, 1 / 2) & doubles


def _tally(columns: Sequence[Floats], rows: slice) -> Tally:
    fields = np.empty((5, len(columns)))
    for at, column in enumerate(columns):
        if np.isnan(total := (values := column[rows]).sum()):
            total = (values := values[~np.isnan(values)]).sum()
        ends = (values.min(), values.max()) if values.size else (np.nan, np.nan)
        fields[:, at] = total, values.size, np.count_nonzero(values[-_FIRST_WINDOW:]), *ends
    return Tally(rows.stop - rows.start, *fields)


def _by_caption(row: Floats, tally: Tally, caption: Caption, at_edge: bool) -> Verdict:
    """A firm caption leaves the numbers only to contradict it; any other needs them to bear it out."""
    sums, hidden = tally.are_sums(row, _MARKED_TOLERANCE * abs(row)), at_edge or caption.plain
    allowed = (sums | tally.allow(row, hidden)).all()
    exact = (sums | tally.are_means(row) | np.isnan(row)).all() and not np.isnan(row).all()
    summed = (sums & (tally.terms > 1 + (caption.name and at_edge))).any() and not caption.mean
    if (exact and (caption.group or tally.rows > 1)) or (summed and allowed):
        return "total"
    if not caption.firm:
        return "data"
    # Rates and sums of hidden terms are what the numbers of any row look like. One with a gap is not fitted.
    if caption.name and at_edge and not np.isnan(row).any():
        return "data" if tally.has_peer(row) and not summed else "doubt"
    return "total" if hidden and (allowed or summed) else "doubt"


def _by_numbers(
    row: Floats, tally: Tally, marked: Callable[[], bool], at_edge: bool, outermost: bool
) -> Verdict:
    """A row is `marked` by a blank line above, an earlier bare total, or words such as "Total signal".

    It is `at_edge` among the last few rows, and `outermost` if no row but one of means lies beyond it.
    """
    size, largest = abs(row), tally.largest
    # A last digit may be 0 by chance, so the largest term has a say in how the column was rounded.
    step = np.fmin(digit := _last_digit(row), _last_digit(largest))
    deviation = step * np.sqrt((tally.counts + 1) / 12)
    # Coarse numbers are all within rounding of each other, and a sum of them must stand clear of its terms.
    coarse = np.fmin(_COARSE * deviation, _COARSE_TOLERANCE * size) * (size - largest > _COARSE * deviation)
    sums = tally.are_sums(row, np.fmax(_MARKED_TOLERANCE * size, coarse))
    if not sums.any() or np.isnan(row).any():
        return "data"
    means = tally.are_means(row) & at_edge
    sums &= ~means
    if (
        (sums | means).all()
        and tally.terms[sums].sum() >= _MARKED_TERMS
        and (size > largest).any()
        and marked()
    ):
        return "total"
    sums &= tally.are_sums(row, _DEVIATIONS * deviation + (digit - step) / 2)
    if not (sums & (size > 0)).any() or not (sums | tally.allow(row)).all():
        return "data"
    whole, shares, terms = (sums | means).all(), (largest / size)[sums], tally.terms[sums]
    # Where the columns are in proportion, one adds up if another does, and they count as one.
    independent, stands_out = np.ptp(shares) > 0.1 * shares.max(), shares.min() < 1 / _TIMES_LARGEST
    many = (terms.sum() if independent else terms.max()) >= _TERMS
    precise = independent and np.prod((largest / np.maximum(digit, abs(row - tally.sums)))[sums]) > _ODDS
    singled_out = (stands_out or precise) if at_edge else (stands_out and len(row) > 1)
    if whole and many and singled_out and tally.are_sums(row, _TOLERANCE * size)[sums].all():
        return "total"
    # Levels that add up by design are round numbers, or double at each step.
    long, series = (size / _last_digit(row, np.inf))[sums] >= 100, tally.continue_series(row)[sums].any()
    unround = long.all() and not series
    # Sums in two columns are a total as likely as a top standard, however few and round the terms are.
    twice = np.count_nonzero((terms > 1) & (size[sums] > 0) & (whole | (shares < 1))) > 1
    if outermost and twice and (not series or (independent and long.any())):
        return "doubt"
    telling = (stands_out and many) or (whole and (independent or (unround and (stands_out or len(row) > 1))))
    return "doubt" if at_edge and telling and terms.min() >= _MARKED_TERMS and shares.max() < 1 else "data"


class Totals:
    """Finds the totals of one file, given its blocks in order, from `width` columns of numbers."""

    def __init__(self, width: int, file: str) -> None:
        self._file = file
        # The first row may be the total of the others, so it is tallied apart.
        self._none = self._top = self._run = self._rest = _tally([np.empty(0)] * width, slice(0, 0))
        self._top_line = 0
        #: The lines whose caption turned out to be a name.
        self.namesakes: list[int] = []
        self._top_caption: Caption | None = None
        #: Whether each caption has marked a total.
        self._captions: dict[str, bool] = {}
        #: Whether there was a total, whether the last had no caption, and whether one named its group.
        self._found = self._bare = self._grouped = False

    @np.errstate(all="ignore")
    def among(
        self,
        columns: Sequence[Floats],
        captions: Mapping[int, Caption | str],
        size: int,
        line: Callable[[int], int],
        block: TextBlock,
    ) -> list[int]:
        """Those of the next `size` rows that are totals."""
        texts, found = cache(lambda: block.data.split(b"\n")), list[int]()

        def marked(row: int) -> bool:
            at = line(row) - block.line
            gaps = [not re.search(rb"\w", texts()[at - back]) for back in (1, 3) if at >= back]
            words = CAPTION.search(texts()[at].decode(errors="replace"))
            return gaps == [True, False] or words is not None or (self._bare and 2 * self._run.rows >= _TERMS)

        for label in captions.values():
            if isinstance(label, str):
                self._captions.setdefault(label, False)
        named = {row: caption for row, caption in captions.items() if isinstance(caption, Caption)}
        start = opens = int(not self._top_line and size > 0)
        if opens:
            self._top_line, self._top = line(0), _tally(columns, slice(0, 1))
            top = named.get(0)
            if top and top.name and block.last:
                first = np.array([column[0] for column in columns])
                if _by_caption(first, _tally(columns, slice(1, size)), top, True) == "data" and top.firm:
                    self._captions[top.text] = False
                    self.namesakes.append(line(0))
            if top and top.firm and top.text not in self._captions:
                self._top_caption, self._captions[top.text], found = top, True, [0]
            elif top:
                self._captions.setdefault(top.text, False)
            self._run = self._none if found else self._top
        ends = range(max(size - _END, 0), size) if block.last else ()
        stops, window = iter(sorted({*named, *ends, size}.difference(range(start)))), _FIRST_WINDOW
        stop = next(stops)
        while start < size:
            at = self._next_sum(columns, start, min(start + window, stop))
            if at < stop and at == start + window:
                start, window = at, min(8 * window, _LARGEST_WINDOW)
                continue
            if at == size:
                break
            stop, window = next(stops) if at == stop else stop, _FIRST_WINDOW
            # A caption is at the end only if no row of data follows it.
            at_edge = at in ends and (at not in named or named.keys() >= set(range(at, size)))
            if self._is_total(columns, at, named.get(at), line(at), partial(marked, at), at_edge):
                found.append(at)
                self._run, self._found, self._bare = self._none, True, at not in named
            else:
                self._add(_tally(columns, slice(at, at + 1)))
            start = at + 1
        if block.last and self._top_is_total(lambda: bool(opens) and marked(0)):
            if not opens:
                raise self._doubt(self._top_line)
            found.append(0)
        if block.last and self._bare and found and 0 < self._run.counts.min() <= _END:
            raise self._doubt(line(max(found) + 1), "follows a total, and may be a statistic")
        return sorted(found)

    def _add(self, tally: Tally) -> None:
        self._run, self._rest = self._run.plus(tally), self._rest.plus(tally)

    @property
    def _all(self) -> Tally:
        return self._rest if self._top_caption else self._rest.plus(self._top)

    def _next_sum(self, columns: Sequence[Floats], start: int, stop: int) -> int:
        """Tally the rows up to the first that is near a sum in two columns, or else up to `stop`."""
        if start == stop:
            return stop
        tally = _tally(columns, slice(start, stop))
        # Without a value that stands out, there is no need for running sums.
        if (tally.largest > 1.5 * np.nan_to_num(self._run.largest)).any():
            keys = np.nan_to_num([column[start:stop] for column in columns[:2]])
            starts = np.array([self._run.sums[:2], self._all.sums[:2]])
            near = abs(keys.cumsum(axis=1) + starts[..., None] - 2 * keys) <= _MARKED_TOLERANCE * abs(keys)
            if (rows := np.flatnonzero(near.all(axis=1).any(axis=0) & keys.any(axis=0))).size:
                tally = _tally(columns, slice(start, stop := start + int(rows[0])))
        self._add(tally)
        return stop

    def _is_total(
        self,
        columns: Sequence[Floats],
        at: int,
        caption: Caption | None,
        line: int,
        marked: Callable[[], bool],
        at_edge: bool,
    ) -> bool:
        row, last_row = np.array([column[[at, -1]] for column in columns]).reshape(-1, 2).T
        tallies, follows = [self._run, self._all], self._found and not self._run.rows
        if caption is not None and (earlier := self._captions.get(caption.text)) is not False:
            if caption.misplaced or (follows and caption.firm) or (self._grouped and caption.group):
                verdicts = {"total"}
            else:
                tallies += [_tally(columns, caption.group)] if caption.group else []
                caption = caption._replace(
                    firm=caption.firm or bool(earlier), name=caption.name and not self._found
                )
                verdicts = {_by_caption(row, tally, caption, at_edge) for tally in tallies}
            if "doubt" in verdicts and "total" not in verdicts:
                raise self._caption_doubt(line, caption)
            if verdicts == {"data"} and caption.firm:
                self.namesakes.append(line)
            self._captions[caption.text] = "total" in verdicts
            self._grouped |= "total" in verdicts and caption.group is not None
            return "total" in verdicts
        beyond = len(columns[0]) - at - 1 if at_edge and columns else _END
        if beyond < _END and tallies[1].are_means(row).all():
            last = _by_numbers(
                last_row, tallies[1], lambda: False, False, beyond == 1 and tallies[1].rows > 2
            )
            if last == "doubt" and not follows:
                raise self._doubt(line, "is the mean of the rows above it, and the next line their sum")
            if follows or last == "total":
                return True
        outermost = beyond == 0 or (beyond == 1 and bool(tallies[1].are_means(last_row).all()))
        verdicts = {_by_numbers(row, tally, marked, at_edge, outermost) for tally in tallies}
        if "doubt" in verdicts and "total" not in verdicts:
            raise self._doubt(line)
        return "total" in verdicts

    def _top_is_total(self, marked: Callable[[], bool]) -> bool:
        """Whether the first row, which was taken as data, is not. A captioned one was left out on trust."""
        row = np.where(self._top.counts, self._top.sums, np.nan)
        if (caption := self._top_caption) is None:
            if (verdict := _by_numbers(row, self._rest, marked, True, True)) == "doubt":
                raise self._doubt(self._top_line)
            return verdict == "total"
        is_certain = caption.misplaced or caption.group
        if not is_certain and _by_caption(row, self._rest, caption, True) != "total":
            raise self._caption_doubt(self._top_line, caption)
        return False

    def _caption_doubt(self, line: int, caption: Caption) -> DataError:
        what = f'has the caption "{caption.text}", but its numbers do not show whether it is a total'
        return self._doubt(line, what, "give it a longer name")

    def _doubt(
        self, line: int, what: str = _ADDS_UP, remedy: str = "move it between the other rows"
    ) -> DataError:
        text = f"Line {line} of {self._file} {what}. If it sums them up, delete it; if it is data, {remedy}."
        return DataError("doubtful_total", text, line=line)


def _last_digit(row: Floats, most: float = 0) -> Floats:
    """The place value of each number's last digit other than zero, and 10 ** `most` at most."""
    exponents = [Decimal(repr(x)).normalize().as_tuple().exponent for x in np.nan_to_num(row).tolist()]
    return 10.0 ** np.minimum(np.array(exponents, float), most)
