"""How one column of one file is spelt: its decimal mark or order of dates, its sign and its time zone."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from phifit.data.cells.dates import is_zoned
from phifit.data.cells.sorts import READERS, CellType, narrowed, shared_sign, sort_of, unsigned
from phifit.data.files.agreement import agree, disagreement
from phifit.data.source import ColumnType
from phifit.data.values import BOOLEANS, DATES, DURATIONS, NUMBERS

#: What a file's form says of a lone point, as in 1.250. A "typed" file's numbers were written by a program.
Points = Literal["typed", "decimal", "likely", "open", "unlikely"]
_CELLS_FOR_SIGN = 30


class Spelling:
    """`conventions` are the decimal marks or date orders that are still possible.

    A value that they read differently is settled by the first of these that can: the cells around it, the
    rest of the column (`everywhere`), the same column in the other files, and the column of the fit.
    """

    def __init__(
        self,
        file: str,
        sort: CellType,
        sample: list[str],
        conventions: tuple[str, ...],
        points: Points,
        everywhere: Callable[[], Iterator[list[str]]],
    ) -> None:
        self.file, self.sort, self._points, self._everywhere = file, sort, points, everywhere
        self.first = next((text for text in sample if sort_of(text) not in ("blank", "marker")), "")
        self.sign = shared_sign(sample[:_CELLS_FOR_SIGN]) if sort == "number" else ""
        self.zoned = sort == "date" and is_zoned(self.first)
        kind = {"date": DATES, "time": DURATIONS, "boolean": BOOLEANS}.get(sort, NUMBERS)
        self.type = kind._replace(
            zoned=self.zoned, percent=self.sign == "%", currency=self.sign.strip("%") or None
        )
        self.sample = sample
        self.conventions = self._own = self._narrowed(conventions, sample)
        self._siblings: Sequence[Spelling] = ()
        self._expected: str | None = None

    @property
    def shown(self) -> str | None:
        """The convention that the user's text follows, once that is settled."""
        settled = self.conventions[0] if len(self.conventions) == 1 else None
        return None if self._points == "typed" and settled == "." else settled

    def join(self, siblings: Sequence["Spelling"], expected: ColumnType | None) -> None:
        """Take the other files and the fit into account."""
        self._siblings = [other for other in siblings if other is not self]
        self._expected = expected and (expected.dates if self.sort == "date" else expected.decimal)
        self.settle(self.unsigned(self.sample))

    def unsigned(self, cells: list[str]) -> list[str]:
        return [unsigned(cell, self.sign) for cell in cells] if self.sign else cells

    def settle(self, texts: list[str]) -> str | None:
        """Narrow the conventions as far as `texts` need it. The result is a text that stays ambiguous."""
        if len(self.conventions) == 1:
            return None
        texts = self._telling(texts)
        conventions = narrowed(self.sort, self.conventions, texts)
        for allowed in self._evidence(texts) if self.ambiguous(texts, conventions) else ():
            conventions = tuple(each for each in conventions if each in allowed) or conventions
            if not self.ambiguous(texts, conventions):
                break
        if len(conventions) < len(self.conventions):
            self.conventions = conventions
        return self.ambiguous(texts, conventions)

    def ambiguous(self, texts: Sequence[str], conventions: tuple[str, ...]) -> str | None:
        """The first text that the conventions read differently."""
        read = READERS[self.sort][0]
        differing = (text for text in texts if len({read(text, each) for each in conventions}) > 1)
        return next(differing, None) if len(conventions) > 1 else None

    def _evidence(self, texts: list[str]) -> Iterator[set[str]]:
        """The conventions that each further source allows, the nearest source first."""
        commas = any("," in text for text in texts)
        if self.sort == "number" and not commas:
            doubted = "," in {self._expected, *(other.shown for other in self._siblings)}
            if self._points in ("typed", "decimal") or (self._points == "likely" and not doubted):
                yield {"."}
        yield self._in_whole_file
        allowed = set(self._own).intersection(*(other._in_whole_file for other in self._siblings))
        for elsewhere in allowed, allowed & {self._expected}:
            # Between semicolons, 1,250 is too likely a fraction to be thousands on another file's word.
            if not (elsewhere == {"."} and commas and self._points == "unlikely"):
                yield elsewhere

    @cached_property
    def _in_whole_file(self) -> set[str]:
        conventions = self._own
        for texts in self._everywhere() if len(conventions) > 1 else ():
            conventions = self._narrowed(conventions, texts)
            if len(conventions) == 1:
                break
        return set(conventions)

    def _narrowed(self, conventions: tuple[str, ...], cells: list[str]) -> tuple[str, ...]:
        return narrowed(self.sort, conventions, self._telling(self.unsigned(cells)))

    def _telling(self, texts: list[str]) -> list[str]:
        """Whole numbers, and dates that start with a full year, are the same under every convention."""
        if self.sort == "date":
            return [text for text in texts if not text[:4].isdigit()]
        return [text for text in texts if not text.lstrip("-").isdigit()]


def joint_type(name: str, spellings: Sequence[Spelling]) -> ColumnType:
    """The type of a column that lies in several files, which must mean the same by their values."""
    filled = [spelling for spelling in spellings if spelling.first] or spellings
    first = max(filled, key=lambda spelling: spelling.sign != "")
    for other in filled:
        if not agree(first.type, other.type):
            raise disagreement(name, first.type, other.type, other.file)
    shown = {spelling.shown for spelling in filled} - {None}
    convention = shown.pop() if len(shown) == 1 else None
    if first.sort == "date":
        return first.type._replace(dates=convention)
    return first.type._replace(decimal=convention) if first.sort == "number" else first.type
