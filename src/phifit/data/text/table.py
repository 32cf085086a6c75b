"""Text files as a table."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from phifit.data.files import Dialect, FileTable
from phifit.data.names import find_columns
from phifit.data.options import ReadOptions
from phifit.data.origin import Origin
from phifit.data.remarks import Remarks
from phifit.data.source import Chunk
from phifit.data.stream import Part, Scan
from phifit.data.text.blocks import BLOCK_BYTES, Block
from phifit.data.text.cells import Sort
from phifit.data.text.column import LabelColumn, ValueColumn
from phifit.data.text.file import TextFile
from phifit.data.text.grid import Grid
from phifit.data.text.layout import is_blank
from phifit.data.threads import map_ahead
from phifit.errors import DataError

if TYPE_CHECKING:
    import polars as pl

_KINDS = {"text": "label", "date": "date"}


class _Selection(NamedTuple):
    """The readers of the chosen columns in one file."""

    file: TextFile
    columns: dict[str, LabelColumn | ValueColumn]


def text_table(origins: Sequence[Origin], options: ReadOptions) -> "TextTable":
    """Text files and workbooks as one table."""
    return TextTable([_text_file(origin, options) for origin in origins])


def _text_file(origin: Origin, options: ReadOptions) -> TextFile:
    if origin.format == "sheet":
        from phifit.data.text.sheet import sheet_file

        return sheet_file(origin, options)
    options.allow_only(("separator", "decimal", "dates", "encoding", "header"), "a text file")
    return TextFile(origin, options)


class TextTable(FileTable):
    """Files with the same columns, in any order. Each has its own separator, encoding and lines."""

    def __init__(self, files: Sequence[TextFile]) -> None:
        self._files, self.names = files, files[0].layout.names

    @property
    def dialect(self) -> Dialect:
        first = self._files[0]
        return Dialect(first.layout.separator, first.decimals[0])

    def kinds(self) -> dict[str, str]:
        first = self._files[0]
        sorts = zip(self.names, map(first.head_sort, first.layout.positions), strict=True)
        return {name: _KINDS.get(sort, "number") for name, sort in sorts if sort != "blank"}

    def _bytes(self, names: Sequence[str], scan: Scan) -> int:
        return sum(file.origin.size for file in self._files)

    def _scan(self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool) -> Scan:
        places = [(file, self._positions(file, names)) for file in self._files]
        selections = [_Selection(file, {}) for file in self._files]
        for name in places[0][1]:
            sorts = (file.sort(positions[name]) for file, positions in places)
            sort: Sort = next((sort for sort in sorts if sort != "blank"), "blank")
            for (file, positions), selection in zip(places, selections, strict=True):
                selection.columns[name] = file.column(name, positions[name], sort, name in labels)
        types = {name: column.type for name, column in selections[0].columns.items()}
        count = sum(file.origin.size // BLOCK_BYTES + 1 for file in self._files)
        parts = partial(self._parts, selections, threads, cells)
        return Scan(types, parts, True, self._check, part_count=count)

    def _positions(self, file: TextFile, names: Sequence[str]) -> dict[str, int]:
        layout = file.layout
        try:
            return {name: layout.positions[at] for name, at in find_columns(names, layout.names).items()}
        except DataError as error:
            if file is self._files[0] and layout.start == 2:
                raise
            hint = "If the names are on another line, give that with header= (--header)."
            raise DataError(f"{file.origin.name}: {error} {hint}") from None

    def _check(self) -> None:
        for file in self._files:
            file.origin.check_unchanged()

    def _parts(
        self, selections: list[_Selection], threads: int | None, cells: bool
    ) -> Generator[Part, None, None]:
        return map_ahead(partial(self._part, cells), _blocks(selections), threads)

    def _part(self, cells: bool, item: tuple[_Selection, Block]) -> Part:
        (file, columns), block = item
        remarks = file.remarks() if block.line <= file.layout.start else Remarks()
        plan = {column.position: column.plain for column in columns.values()}
        if len(plan) < len(columns):  # one column under two spellings of its name
            plan = dict.fromkeys(plan)
        grid = file.grid(block, plan, remarks, keep=cells)
        values = {name: column.read(grid, remarks) for name, column in columns.items()}
        return Part(
            Chunk(grid.size, values, 0, grid.lines), remarks, self._cells(file, grid) if cells else None
        )

    def _cells(self, file: TextFile, grid: Grid) -> "pl.DataFrame":
        """Every column as text. A frame cannot repeat a name, so a second "x" becomes "x_2"."""
        import polars as pl

        for gap in set(range(file.layout.positions[-1])).difference(file.layout.positions):
            if not is_blank(grid.texts(gap)[1]):
                raise DataError(
                    f"Column {gap + 1} of {file.origin.name} has no name and starts empty, but has values "
                    "further down, which would be lost. Give it a name."
                )
        positions = [file.layout.positions[at] for at in self._in_order(file.layout.names, file.origin.name)]
        columns: dict[str, Any] = {}
        for name, position in zip(self.names, positions, strict=True):
            while name in columns:
                name += "_2"
            columns[name] = grid.cells(position)
        return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _blocks(selections: list[_Selection]) -> Iterator[tuple[_Selection, Block]]:
    for selection in selections:
        for block in selection.file.blocks():
            yield selection, block
