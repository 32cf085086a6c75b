"""A workbook's sheet, written out as text, one line a row, and then read by the rules for any text file."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta

import numpy as np

from phifit.data.files.notes import ReadNotes
from phifit.data.files.options import ReadOptions
from phifit.data.files.origin import Origin
from phifit.data.files.text.blocks import TextBlock
from phifit.data.files.text.file import TextFile
from phifit.data.files.text.grid import Grid, Plain
from phifit.data.files.workbook.xml import Place, cell_name
from phifit.data.labels import number_label
from phifit.errors import DataError

Cell = float | str | bool | time | date | timedelta

#: How ODS stores a time that is negative, or a day or longer.
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
#: Excel counts a 29 February 1900 that never was, so its day zero depends on which side of that a date is.
_MARCH_1900 = datetime(1900, 3, 1)


class SheetFile(TextFile):
    """`rows` start at A1. `uncalculated` are formulas without a result, an error only if read."""

    def __init__(
        self,
        name: str,
        rows: list[list[Cell]],
        options: ReadOptions,
        uncalculated: Sequence[Place] = (),
        note: str | None = None,
    ) -> None:
        self._note, self._uncalculated = note, np.array(uncalculated, int).reshape(-1, 2)
        for row, column in uncalculated:
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = "#N/A"
        width, output = max(map(len, rows), default=0), io.StringIO()
        columns = zip(*(row + [""] * (width - len(row)) for row in rows), strict=True)
        texts = [_texts(cells, options.decimal or ".") for cells in columns]
        csv.writer(output, lineterminator="\n").writerows(zip(*texts, strict=True))
        written = replace(options, sheet=None, separator=",", encoding="utf-8")
        super().__init__(Origin(name, output.getvalue().encode()), written, typed=True)

    def read_notes(self) -> ReadNotes:
        read_notes = super().read_notes()
        if self._note:
            read_notes.add(self._note)
        return read_notes

    def grid(
        self, block: TextBlock, plan: Mapping[int, Plain | None], read_notes: ReadNotes, keep: bool = False
    ) -> Grid:
        grid = super().grid(block, plan, read_notes, keep)
        lines = grid.lines if isinstance(grid.lines, np.ndarray) else grid.lines + np.arange(grid.size)
        rows, columns = self._uncalculated.T
        for place in self._uncalculated[np.isin(columns, list(plan)) & np.isin(rows + 1, lines)]:
            raise DataError(
                f"Cell {cell_name(*place)} of {self.origin.name} holds a formula that was never calculated. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )
        return grid


def _texts(cells: Sequence[Cell], decimal: str) -> list[str]:
    if _counts_from_day_zero(cells):
        cells = [_elapsed(cell) if isinstance(cell, date) else cell for cell in cells]
    return [
        number_label(cell).replace(".", decimal) if type(cell) is float else _text(cell) for cell in cells
    ]


def _text(cell: Cell) -> str:
    if isinstance(cell, str) and (parts := _ISO_DURATION.fullmatch(cell)):
        days, hours, minutes, seconds = (float(part or 0) for part in parts.groups()[1:])
        cell = (-1 if parts[1] else 1) * timedelta(days, seconds, minutes=minutes, hours=hours)
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours}{str(rest)[1:]}"
    return " ".join(str(cell).removesuffix(" 00:00:00" * isinstance(cell, datetime)).splitlines())


def _counts_from_day_zero(cells: Sequence[Cell]) -> bool:
    """Whether the column's dates are durations of a day or more, which a clock's format makes into dates."""
    if not (kinds := set(map(type, cells))) & {date, datetime}:
        return False
    moments = [_moment(cell) for cell in cells if isinstance(cell, date)]
    if kinds & {time, timedelta}:
        return {moment.year for moment in moments} in ({1900}, {1904})
    return all(moment.year == 1900 and moment < _MARCH_1900 for moment in moments)


def _elapsed(day: date) -> timedelta:
    moment = _moment(day)
    if moment.year == 1904:
        return moment - datetime(1904, 1, 1)
    return moment - datetime(1899, 12, 31 if moment < _MARCH_1900 else 30)


def _moment(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time())
