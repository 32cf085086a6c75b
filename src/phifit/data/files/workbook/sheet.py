"""A workbook's sheet, written out as text, one line a row, and then read by the rules for any text file."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np

from phifit.data.files.options import ReadOptions
from phifit.data.files.origin import Origin
from phifit.data.files.text.column import lines_at
from phifit.data.files.text.file import TextFile
from phifit.data.files.text.grid import CellGrid
from phifit.data.files.workbook.survey import Survey, cell_name
from phifit.data.labels import number_label
from phifit.errors import DataError
from phifit.notes import Note

Cell = float | str | bool | time | date | timedelta

#: How ODS stores a time that is negative, or a day or longer.
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
#: Excel counts a 29 February 1900 that never was, so its day zero depends on which side of that a date is.
_MARCH_1900 = datetime(1900, 3, 1)


class SheetFile(TextFile):
    """`rows` start at A1. A formula without a result is an error only if it is read."""

    def __init__(
        self,
        name: str,
        rows: list[list[Cell]],
        options: ReadOptions,
        survey: Survey,
        notes: Sequence[Note] = (),
    ) -> None:
        self._uncalculated = np.array(survey.uncalculated, int).reshape(-1, 2)
        if any(time in map(type, row) for row in rows):
            for (row, column), days in survey.negatives().items():
                if isinstance(rows[row][column], time):
                    rows[row][column] = timedelta(days)
        for row, column in survey.uncalculated:
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = "#N/A"
        width, output = max(map(len, rows), default=0), io.StringIO()
        columns = zip(*(row + [""] * (width - len(row)) for row in rows), strict=True)
        texts = [
            _texts(cells, options.decimal or ".", survey.percents.get(at, 0))
            for at, cells in enumerate(columns)
        ]
        csv.writer(output, lineterminator="\n").writerows(zip(*texts, strict=True))
        written = replace(options, sheet=None, separator=",", encoding="utf-8")
        super().__init__(Origin(name, output.getvalue().encode()), written, typed=True)
        self._remarks += notes

    def check_cells(self, grid: CellGrid, positions: Collection[int], excused: Sequence[int]) -> None:
        lines = lines_at(grid, np.delete(np.arange(grid.size), excused))
        rows, columns = self._uncalculated.T
        for place in self._uncalculated[np.isin(columns, list(positions)) & np.isin(rows + 1, lines)]:
            raise DataError(
                "uncalculated_formula",
                f"Cell {cell_name(*place)} of {self.origin.name} holds a formula that was never calculated. "
                "Open the workbook in a spreadsheet program, recalculate it and save it.",
            )


def _texts(cells: Sequence[Cell], decimal: str, percents: int) -> list[str]:
    """If most numbers are shown as percentages, all are written so, as a text file would have them."""
    if _counts_from_day_zero(cells):
        cells = [_elapsed(cell) if isinstance(cell, date) else cell for cell in cells]
    are_percent = percents and 2 * percents > sum(type(cell) in (float, int) for cell in cells)
    spell = _percentage if are_percent else number_label
    return [
        spell(float(cell)).replace(".", decimal)
        if isinstance(cell, float | int) and type(cell) is not bool
        else _text(cell)
        for cell in cells
    ]


def _percentage(fraction: float) -> str:
    return f"{Decimal(repr(fraction)).scaleb(2):f}%"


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
