"""Finding totals by their arithmetic, in one pass over a file of any size.

A row is a total if each of its numbers is the sum of the rows since the last total, or of all rows, and
this is no coincidence. A row of means beside the last total goes with it.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache, partial

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.data.files.stream import Part
from phifit.data.files.text.blocks import TextBlock
from phifit.data.files.text.footer import CAPTION
from phifit.errors import DataError

#: A spreadsheet adds up the values, but exports them rounded. A caption excuses more of that.
_TOLERANCE, _MARKED_TOLERANCE = 1e-3, 1e-2
#: Fewer terms than this, over all columns, add up by chance too often, as in 10, 20, 30, 60.
_TERMS, _MARKED_TERMS = 10, 3
#: Each term of a doubling series is the sum of those before it, and twice the largest.
_TIMES_LARGEST = 2.5
#: The odds against a coincidence that the digits must give, where terms of both signs keep the sum small.
_ODDS = 1e6
#: Rows are searched in windows that grow while there is no total. Of each, a few candidates are judged.
_FIRST_WINDOW, _LARGEST_WINDOW, _CANDIDATES = 1 << 8, 1 << 15, 4
_SUM, _COUNT, _NONZERO, _LARGEST = range(4)


class RunningSums:
    """The tallies of `width` columns: since the last total, and over all rows of data."""

    def __init__(self, width: int, file: str) -> None:
        self._file = file
        self._run, self._all = self._tallies = np.zeros((2, 4, width))
        self._top, self._top_line = np.zeros(width), 0

    @np.errstate(all="ignore")
    def totals(
        self, columns: Sequence[Floats], line: Callable[[int], int], marked: Callable[[int], bool], last: bool
    ) -> list[int]:
        """The totals among the next rows. A row is `marked` by a caption, or by a blank line above it."""
        size, found = len(columns[0]), list[int]()
        start = opens = int(not self._top_line and size > 0)
        if opens:  # the first row may be the sum of the others, so it is tallied apart
            self._top, self._top_line = np.array([column[0] for column in columns]), line(0)
            self._tallies[:, :_LARGEST] = np.nan_to_num(self._top), ~np.isnan(self._top), abs(self._top) > 0
        window = _FIRST_WINDOW
        while start < size:
            stop = min(start + window, size)
            window = min(8 * window, _LARGEST_WINDOW)
            for at in self._candidates(columns, start, stop, last):
                self._tally(columns, start, at)
                start = at
                end_line = line(at) if last and at >= size - 2 else None
                if self._is_total(columns, at, found[-1:] == [at - 1], partial(marked, at), end_line):
                    found.append(at)
                    self._run[:], start, stop, window = 0, at + 1, at + 1, _FIRST_WINDOW
                    break
            self._tally(columns, start, stop)
            start = stop
        if last and found and 0 < self._run[_COUNT].min() <= _MARKED_TERMS:
            raise DataError(
                f"Line {line(found[-1] + 1)} of {self._file} follows a total, so it may be a statistic. If "
                "it is, delete it; if it is data, delete the total."
            )
        if last:
            others = self._all - np.nan_to_num([self._top, 0 * self._top, abs(self._top) > 0, 0 * self._top])
            if self._is_sum(self._top, others, 0.0, lambda: bool(opens) and marked(0), self._top_line):
                if not opens:
                    raise self._unsure(self._top_line)
                found.append(0)
        return sorted(found)

    def _candidates(self, columns: Sequence[Floats], start: int, stop: int, last: bool) -> list[int]:
        """The rows that come near a sum in two columns taken together, and the last two of the file."""
        key = columns[0][start:stop] + (columns[1][start:stop] if len(columns) > 1 else 0)
        if np.isnan(key.sum()):
            key = np.nansum([column[start:stop] for column in columns[:2]], axis=0)
        # A total is half the sum up to and including it.
        ratios = [(np.cumsum(key) + earlier) / key for earlier in set(self._tallies[:, _SUM, :2].sum(axis=1))]
        near = [(ratio > 2 - _MARKED_TOLERANCE) & (ratio < 2 + _MARKED_TOLERANCE) for ratio in ratios]
        rows = start + np.flatnonzero(np.any(near, axis=0))[:_CANDIDATES]
        return sorted({*rows.tolist(), *(range(max(start, len(columns[0]) - 2), stop) if last else ())})

    def _tally(self, columns: Sequence[Floats], start: int, stop: int) -> None:
        """The last rows alone are enough to show how large the terms are, and that there are many."""
        if start == stop:
            return
        parts = [column[start:stop] for column in columns]
        sums, counts = np.array([part.sum() for part in parts]), np.full(len(parts), stop - start)
        for at in np.flatnonzero(np.isnan(sums)):
            sums[at], counts[at] = np.nansum(parts[at]), np.count_nonzero(~np.isnan(parts[at]))
        sizes = np.abs([part[-_FIRST_WINDOW:] for part in parts])
        self._tallies[:, :_LARGEST] += sums, counts, (sizes > 0).sum(axis=1)
        self._tallies[:, _LARGEST] = np.fmax(self._tallies[:, _LARGEST], np.fmax.reduce(sizes, axis=1))

    def _is_total(
        self,
        columns: Sequence[Floats],
        at: int,
        follows_one: bool,
        marked: Callable[[], bool],
        end_line: int | None,
    ) -> bool:
        """At the end of the file, means count too: beside a total, or in some of its columns."""
        row, last_row = np.array([column[[at, -1]] for column in columns]).T
        sums = ~self._are_means(row) if end_line else np.ones(len(row), bool)
        if sums.any():
            tallies, top = self._tallies[..., sums], self._top[sums]
            return any(self._is_sum(row[sums], tally, top, marked, end_line) for tally in tallies)
        return follows_one or self._is_sum(last_row, self._all, self._top, lambda: False, None)

    def _is_sum(
        self,
        row: Floats,
        tally: Floats,
        top: Floats | float,
        marked: Callable[[], bool],
        end_line: int | None,
    ) -> bool:
        """`end_line` is given for a row at either end of the file, where a total is most likely."""
        error, size, terms = np.abs(row - tally[_SUM]), np.abs(row), tally[_NONZERO]
        error -= tally[_COUNT] * tally[_LARGEST] * 1e-12
        if not (error <= _MARKED_TOLERANCE * size).all():
            return False
        largest = np.fmax(tally[_LARGEST], np.abs(top))
        if terms.sum() >= _MARKED_TERMS and (size > largest).any() and marked():
            return True
        digit = _last_digit(row)
        if not (error <= np.minimum(_TOLERANCE * size, digit * np.sqrt(tally[_COUNT]))).all():
            return False
        stands_out = (size > _TIMES_LARGEST * largest).any()
        if end_line is None:
            return bool(stands_out and len(row) > 1 and terms.min() * len(row) >= _TERMS)
        shares = largest / size
        # Where the columns are in proportion, one adds up if another does.
        independent = np.ptp(shares) > 0.05 * shares.max()
        precise = independent and np.prod(largest / np.maximum(digit, error)) > _ODDS
        if terms.sum() >= _TERMS and (stands_out or precise):
            return True
        if independent and terms.min() >= _MARKED_TERMS and (shares < 1).all():
            raise self._unsure(end_line)
        return False

    def _are_means(self, row: Floats) -> Mask:
        errors = np.abs(row - self._all[_SUM] / self._all[_COUNT])
        return errors <= np.maximum(_last_digit(row) / 2, _TOLERANCE * np.abs(row))

    def _unsure(self, line: int) -> DataError:
        return DataError(
            f"Line {line} of {self._file} is the sum of the other rows. If it is a total, delete it; if it "
            "is data, move it between the other rows."
        )


def without_totals(part: Part, block: TextBlock, sums: RunningSums, numbers: list[str]) -> Part:
    """Where every row is to be written out again, a total stays, without its values."""
    chunk, lines, texts = part.chunk, part.chunk.file_lines, cache(lambda: block.data.split(b"\n"))

    def line(row: int) -> int:
        return int(lines[row] if isinstance(lines, np.ndarray) else (lines or 0) + row)

    def marked(row: int) -> bool:
        at = line(row) - block.line
        apart = [not re.search(rb"\w", texts()[at - back]) for back in (1, 3) if at >= back] == [True, False]
        return apart or CAPTION.search(texts()[at].decode(errors="replace")) is not None

    if not (totals := sums.totals([chunk.columns[name] for name in numbers], line, marked, block.last)):
        return part
    part.read_notes.add("A row that sums up other rows is not taken as data", list(map(line, totals)))
    is_total = np.isin(np.arange(chunk.size), totals)
    if part.cells is None:
        return part._replace(chunk=chunk.take(np.flatnonzero(~is_total)))
    emptied = {name: np.where(is_total, np.nan, chunk.columns[name]) for name in numbers}
    return part._replace(chunk=chunk._replace(columns={**chunk.columns, **emptied}))


def _last_digit(row: Floats) -> Floats:
    """The place value of each number's last digit, and 1 at most."""
    exponents = [Decimal(repr(x)).normalize().as_tuple().exponent for x in np.nan_to_num(row).tolist()]
    return 10.0 ** np.minimum(np.array(exponents, float), 0)
