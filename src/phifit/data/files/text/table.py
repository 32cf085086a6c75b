"""Text files as a table."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phifit.data.cells.sorts import CellType
from phifit.data.files.notes import ReadNotes
from phifit.data.files.stream import Part, Scan
from phifit.data.files.table import Dialect, FileTable, matching_columns
from phifit.data.files.text.blocks import BLOCK_BYTES, TextBlock
from phifit.data.files.text.captions import Caption
from phifit.data.files.text.column import LabelColumn, ValueColumn
from phifit.data.files.text.file import TextFile
from phifit.data.files.text.grid import CellGrid
from phifit.data.files.text.records import is_blank
from phifit.data.files.text.spelling import joint_type
from phifit.data.files.text.totals import Totals
from phifit.data.names import find_columns
from phifit.data.source import Chunk, ColumnType, Labels
from phifit.data.threads import map_ahead
from phifit.data.values import LABELS
from phifit.errors import DataError
from phifit.notes import Option

if TYPE_CHECKING:
    import polars as pl

_KINDS = {"text": "label", "date": "date"}


class _Selection(NamedTuple):
    """The readers of the chosen columns in one file."""

    file: TextFile
    columns: dict[str, LabelColumn | ValueColumn]


class _Read(NamedTuple):
    """A block, before its totals are known."""

    block: TextBlock
    part: Part
    captions: dict[int, Caption | str]


class TextTable(FileTable):
    """Files with the same columns, in any order. Each has its own separator, encoding and lines."""

    def __init__(self, files: Sequence[TextFile]) -> None:
        self._files, self.names = files, files[0].layout.names
        self.row_labels = self.names[: files[0].layout.unnamed]
        total = sum(file.origin.size for file in files)
        for file in files:
            file.table_bytes = total

    @property
    def dialect(self) -> Dialect:
        first = self._files[0]
        return Dialect(first.layout.separator, first.decimals[0])

    def kinds(self) -> dict[str, str]:
        first = self._files[0]
        sorts = zip(self.names, map(first.head_sort, first.layout.positions), strict=True)
        return {name: _KINDS.get(sort, "number") for name, sort in sorts if sort != "blank"}

    def _scan(self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool) -> Scan:
        places = [self._positions(file, names) for file in self._files]
        selections = [_Selection(file, {}) for file in self._files]
        typings = {}
        for name in places[0]:
            columns, typings[name] = self._columns(name, [at[name] for at in places], name in labels)
            for selection, column in zip(selections, columns, strict=True):
                selection.columns[name] = column
        types = {name: typing() for name, typing in typings.items()}

        def parts() -> Generator[Part, None, None]:
            yield from self._parts(selections, threads, cells)
            types.update({name: typing() for name, typing in typings.items()})  # late rows may settle more

        count = sum(file.origin.size // BLOCK_BYTES + 1 for file in self._files)
        return Scan(types, parts, True, self._check, lambda: self._files[0].table_bytes, part_count=count)

    def _columns(
        self, name: str, positions: list[int], label: bool
    ) -> tuple[Sequence[LabelColumn | ValueColumn], Callable[[], ColumnType]]:
        """A column's reader in each file, and how to ask for its type."""
        places, expected = list(zip(self._files, positions, strict=True)), self._expected.get(name)
        sorts = (file.sort(at, expected is not None and expected.kind == "date") for file, at in places)
        sort: CellType = next((sort for sort in sorts if sort != "blank"), "blank")
        if sort == "text" or (label and sort != "number"):
            columns = [LabelColumn(name, file.origin.name, at, sort, ".", label) for file, at in places]
            return columns, lambda: LABELS
        spellings = [file.spelling(at, "number" if sort == "blank" else sort) for file, at in places]
        for spelling in spellings:
            spelling.join(spellings, expected)
        spelt = list(zip(positions, spellings, strict=True))
        if label:
            columns = [
                LabelColumn(name, each.file, at, sort, each.conventions[0], label) for at, each in spelt
            ]
            return columns, lambda: LABELS._replace(decimal="," if spellings[0].shown == "," else None)
        values = [ValueColumn(name, at, spelling) for at, spelling in spelt]
        if sort == "blank" and expected is not None and expected.kind != "label":
            return values, lambda: expected
        return values, partial(joint_type, name, spellings)

    def _positions(self, file: TextFile, names: Sequence[str]) -> dict[str, int]:
        layout = file.layout
        try:
            return {name: layout.positions[at] for name, at in find_columns(names, layout.names).items()}
        except DataError as error:
            if file is self._files[0] and layout.start == 2:
                raise
            hint = " If the names are on another line, give that with ", Option("header"), "."
            raise DataError(error.code, f"{file.origin.name}: ", error.note, *hint, **error.fields) from None

    def _check(self) -> None:
        for file in self._files:
            file.origin.check_unchanged()

    def _parts(self, selections: list[_Selection], threads: int | None, cells: bool) -> Iterator[Part]:
        """The blocks are read side by side, and then added up in order."""
        items = ((selection, block) for selection in selections for block in selection.file.blocks())
        current = ended = None
        with closing(map_ahead(partial(self._attempt, cells), items, threads)) as results:
            for (file, columns), read in results:
                if file is ended:  # the rest is another table, whose faults do not count
                    continue
                if isinstance(read, DataError):
                    raise read
                if file is not current:
                    numbers = [name for name, column in columns.items() if column.sort == "number"]
                    current, totals = file, Totals(len(numbers), file.origin.name)
                yield read.part if file.json else _without_totals(read, totals, numbers)
                ended = file if read.block.last else ended

    def _attempt(
        self, cells: bool, item: tuple[_Selection, TextBlock]
    ) -> tuple[_Selection, _Read | DataError]:
        try:
            return item[0], self._part(cells, *item)
        except DataError as error:
            return item[0], error

    def _part(self, cells: bool, selection: _Selection, block: TextBlock) -> _Read:
        file, columns = selection
        read_notes = file.read_notes() if block.line <= file.layout.start else ReadNotes()
        plan = {column.position: column.plain for column in columns.values()}
        if len(plan) < len(columns):  # one column under two spellings of its name
            plan = dict.fromkeys(plan)
        grid = file.grid(block, plan, read_notes, keep=cells)
        labels = [column.position for column in columns.values() if column.sort == "text"]
        captions = file.captions(block, grid, labels)
        firm = [row for row, caption in captions.items() if isinstance(caption, Caption) and caption.firm]
        file.check_cells(grid, plan, firm)
        values = {name: column.read(grid, read_notes, firm) for name, column in columns.items()}
        part = Part(
            Chunk(grid.size, values, 0, grid.lines), read_notes, self._cells(file, grid) if cells else None
        )
        return _Read(block._replace(last=block.last or grid.ends), part, captions)

    def _cells(self, file: TextFile, grid: CellGrid) -> "pl.DataFrame":
        """Every column as text. A frame cannot repeat a name, so a second "x" becomes "x_2"."""
        import polars as pl

        for gap in set(range(file.layout.positions[-1])).difference(file.layout.positions):
            if not is_blank(grid.texts(gap)[1]):
                raise DataError(
                    "unnamed_column",
                    f"Column {gap + 1} of {file.origin.name} has no name and starts empty, but has values "
                    "further down, which would be lost. Give it a name.",
                )
        places = matching_columns(self.names, file.layout.names, file.origin.name)
        columns: dict[str, Any] = {}
        for name, at in zip(self.names, places, strict=True):
            while name in columns:
                name += "_2"
            columns[name] = grid.cells(file.layout.positions[at])
        return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _without_totals(read: _Read, totals: Totals, numbers: list[str]) -> Part:
    """Where every row is to be written out again, a total stays, without its values."""
    block, part, captions = read
    chunk, lines = part.chunk, part.chunk.file_lines

    def line(row: int) -> int:
        return int(lines[row] if isinstance(lines, np.ndarray) else (lines or 0) + row)

    columns, size = [chunk.columns[name] for name in numbers], chunk.size
    if block.last and part.cells is not None and columns:  # the footer is among the rows, without values
        size = max([-1, *captions, *np.flatnonzero(~np.isnan(columns).all(axis=0))]) + 1
    rows = totals.among([column[:size] for column in columns], captions, size, line, block)
    if block.last and totals.namesakes:
        text = "A row named like a total is taken as data, since it is no sum or mean of the others"
        part.read_notes.add("named_like_total", text, totals.namesakes)
    if not rows:
        return part
    part.read_notes.add("total", "A row that sums up other rows is not taken as data", list(map(line, rows)))
    is_total = np.isin(np.arange(chunk.size), rows)
    if part.cells is None:
        return part._replace(chunk=chunk.take(np.flatnonzero(~is_total)))
    emptied = {
        name: Labels(np.where(is_total, -1, values.codes), values.levels)
        if isinstance(values, Labels)
        else np.where(is_total, np.nan, values)
        for name, values in chunk.columns.items()
    }
    return part._replace(chunk=chunk._replace(columns=emptied))
