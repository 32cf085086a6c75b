"""Which rows each row's window holds."""

import re
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.errors import bad_option

#: Each unit in days, as Polars and pandas spell them.
_UNITS = {"w": 7, "d": 1, "h": 1 / 24, "m": 1 / 1440, "min": 1 / 1440, "s": 1 / 86_400, "ms": 1 / 86_400e3}
_UNITS |= {"W": 7, "D": 1, "H": 1 / 24, "us": 1 / 86_400e6}
_PART = r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]+)\s*"
_FORMS = (
    'a number of rows; a span of dates in w, d, h, min, s, ms or us, such as "30d" (months and years differ '
    'in length); a span of a numeric time, such as "2.5i"; or "expanding"'
)


class Window(NamedTuple):
    """So many `rows`; or a `span` of the time, in days if it is `dated`; or neither, and all rows so far."""

    text: str
    rows: int = 0
    span: float = 0.0
    dated: bool = False

    @classmethod
    def read(cls, given: Any) -> "Window":
        if isinstance(given, timedelta | np.timedelta64):
            with suppress(TypeError):  # Months and years have no one length.
                if (days := float(given / np.timedelta64(1, "us")) / 86_400e6) > 0:
                    return cls(str(given), span=days, dated=True)
        elif isinstance(given, Real) and not isinstance(given, bool):
            if 1 <= float(given) < 2**62 and given % 1 == 0:
                return cls(f"{int(float(given)):,} rows", int(float(given)))
        elif isinstance(given, str) and given == "expanding":
            return cls(given)
        elif isinstance(given, str) and re.fullmatch(f"(?:{_PART})+", given):
            parts = re.findall(_PART, given)
            units = _UNITS if (dated := parts[0][1] != "i") else {"i": 1}
            if (span := sum(float(size) * units.get(unit, np.nan) for size, unit in parts)) > 0:
                return cls(given, span=span, dated=dated)
        raise bad_option("window", given, _FORMS)


class Windows(NamedTuple):
    """The window of row `order[k]` holds the rows `order[starts[k]:stops[k]]`. Neither end ever moves back.

    It is `full` unless it reaches back beyond the first row of its group.
    """

    order: Ints
    starts: Ints
    stops: Ints
    full: Mask

    @classmethod
    def of(cls, window: Window, size: int, times: Floats | None, groups: Ints | None) -> "Windows":
        """A row without a time, or in group −1, is in no window. Tied times keep the rows' order."""
        order, firsts = np.arange(size), np.zeros(1, np.int64)
        if times is not None and not (size > 1 and (times[1:] >= times[:-1]).all()):
            order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        if groups is not None:
            codes: Any = groups[order].astype(np.int16 if groups.max() < 2**15 else np.int64)
            order = order[np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]]
            sizes = np.bincount(groups[order])
            firsts = (np.cumsum(sizes) - sizes).repeat(sizes)
        stops = np.arange(1, order.size + 1)
        if window.rows:
            full = (starts := stops - window.rows) >= firsts
            return cls(order, np.maximum(starts, firsts, out=starts), stops, full)
        if times is None or not (window.span and order.size):
            return cls(order, firsts + 0 * stops, stops, np.ones(order.size, bool))
        times = times[order]
        # A row exactly one span back is outside, though both times and their difference were rounded.
        lefts = times - window.span + 1.5 * np.spacing(np.abs(times) + window.span)
        # Complex numbers are ordered by their real part first, so that one search serves all groups.
        keys, edges = (t if groups is None else firsts + 1j * t for t in (times, lefts))
        starts, stops = keys.searchsorted(edges, "right"), keys.searchsorted(keys, "right")
        # It is full once a row one step before the first would be outside it.
        gaps = np.diff(times)[np.diff(firsts + 0 * stops) == 0]
        step = min(gaps[gaps > 0].min(initial=np.inf), window.span) * (1 + 1e-3)
        return cls(
            order, np.minimum(np.maximum.accumulate(starts), stops), stops, lefts >= times[firsts] - step
        )

    def rows_of(self, k: int) -> Ints:
        """The rows of one window, in the order of the input."""
        return np.sort(self.order[self.starts[k] : self.stops[k]])
