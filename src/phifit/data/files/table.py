"""What a table that lies in files offers, whatever their format."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from phifit.data.files.notes import ReadNotes
from phifit.data.files.stream import Scan, StreamSource, gathered
from phifit.data.frames import extra_columns
from phifit.data.names import find_columns, folded
from phifit.data.source import Chunk, ColumnType, Source, Table
from phifit.errors import DataError, quoted
from phifit.notes import Note
from phifit.progress import tracked

#: Bytes of text, or of the columns used, up to which a file is read into memory instead of streamed.
RESIDENT_BYTES = 1 << 26


class Dialect(NamedTuple):
    """How a text file is written."""

    separator: str
    decimal: str


class Batch(NamedTuple):
    """Some rows twice: every column as the file has it, in a Polars frame, and the chosen columns typed."""

    cells: Any
    chunk: Chunk
    types: Mapping[str, ColumnType]


class FileTable(Table):
    """One file, or several that continue each other."""

    _read_notes = ReadNotes()

    @property
    def dialect(self) -> Dialect | None:
        """None if the cells have types of their own."""
        return None

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        scan, columns = self._scan(names, labels, threads, cells=False), extra_columns(extra, labels)
        return (gathered if scan.memory() <= RESIDENT_BYTES else StreamSource)(scan, columns, threads)

    def batches(self, names: Sequence[str], labels: Sequence[str] = ()) -> Iterator[Batch]:
        """The rows in order, those without values included, in one or more batches of bounded size."""
        scan = self._scan(names, labels, None, cells=True)
        self._read_notes = ReadNotes()
        for part in tracked(scan.numbered(self._read_notes), scan.part_count, "Rows"):
            yield Batch(part.cells, part.chunk, scan.types)

    def notes(self) -> tuple[Note, ...]:
        """What the user should know about the batches read so far."""
        return self._read_notes.notes()

    @abstractmethod
    def kinds(self) -> dict[str, str]:
        """Whether each usable column is a "number", "date" or "label", judged by the first rows."""

    @abstractmethod
    def _scan(
        self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool
    ) -> Scan: ...


def matching_columns(first: tuple[str, ...], names: tuple[str, ...], file: str) -> list[int]:
    """Where the `first` file's columns are among another's `names`. Any others would be lost."""
    if names == first:
        return list(range(len(names)))
    if sorted(map(folded, names)) != sorted(map(folded, first)):
        raise DataError(
            "different_columns",
            f"{file} has other columns than the first file: {quoted(names)}, not {quoted(first)}. "
            "Take such files one at a time.",
        )
    places = find_columns(first, names)
    return [places[name] for name in first]
