"""One text file: where its rows are, and what its columns hold."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain

from phifit.data.cells.numbers import may_be_grouped
from phifit.data.cells.sorts import (
    MARKERS,
    READERS,
    SIGNS,
    CellType,
    column_sort,
    narrowed,
    sort_of,
    trimmed,
)
from phifit.data.files.notes import ReadNotes
from phifit.data.files.options import ReadOptions, read_option
from phifit.data.files.origin import Origin
from phifit.data.files.text.blocks import Lines, TextBlock
from phifit.data.files.text.captions import Caption, caption_words, captions_of, lookalikes
from phifit.data.files.text.column import DATE_NAME
from phifit.data.files.text.grid import CellGrid, ListGrid, Plain
from phifit.data.files.text.layout import find_layout
from phifit.data.files.text.records import (
    TextLayout,
    TextRecord,
    delimited_records,
    is_blank,
    is_comment,
    json_objects,
    json_records,
)
from phifit.data.files.text.sections import is_apart, is_misseparated, next_table, table_end
from phifit.data.files.text.spelling import Points, Spelling
from phifit.data.source import DECIMALS
from phifit.errors import DataError
from phifit.forks import polars_works
from phifit.notes import Note, Option

#: The start of the file, from which its layout and the kinds of its columns are learnt.
HEAD_BYTES, HEAD_LINES = 1 << 15, 200
#: A table of this size repays the import of Polars, which splits its blocks faster than Python does.
POLARS_FILE_BYTES = 1 << 20
#: Rows of the head in which other columns are searched for a decimal mark.
_ROWS_FOR_DECIMAL = 30
_NOTHING = MARKERS | {""}
_JSON_START = re.compile(r'(?:(?:#|//|```).*\n)*\s*\{\s*["}]')
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")


class TextFile:
    """Delimited text or JSON Lines. `typed` says that a program wrote the numbers, with a decimal point."""

    def __init__(self, origin: Origin, options: ReadOptions, typed: bool = False) -> None:
        self.origin, self._options, self._name = origin, options, origin.name
        #: The size of all the files that are read with this one.
        self.table_bytes = origin.size
        self._lines = Lines(origin, options.encoding)
        head = self._lines.head(HEAD_BYTES, HEAD_LINES + (options.header or 0))
        text = self._lines.text(head)
        if _JSON_ARRAY.match(text):
            raise DataError(
                "json_array",
                f"{self._name} is a JSON array. Write it as JSON Lines, with one object on each line.",
            )
        self.json = not typed and _JSON_START.match(text) is not None
        self._typed = typed or self.json
        self.layout = self._json_layout(text) if self.json else find_layout(text, options, self._name)
        self._remarks = list(self.layout.notes)
        records = self._records(head, ReadNotes(), strict=False)
        records = [record for record in records if record.line >= self.layout.start]
        records = [each for each in records if not is_blank(each.cells) and not is_comment(each.cells)]
        second = next_table(records, self.layout.valued, self.layout.start)
        records = records[:second]
        end = self._table_end(records, self.layout.positions) if head.last or second else None
        self._head = [record.cells for record in records[:end]]
        self._samples: dict[int, list[str]] = {}
        self._head_words = caption_words(text)
        self._lookalikes = (
            lookalikes(self._head) if any(word.decode() in text for word in self._head_words) else []
        )

    def blocks(self) -> Iterator[TextBlock]:
        return self._lines.blocks(self.layout.start)

    def read_notes(self) -> ReadNotes:
        """What there is to say before any row is read."""
        read_notes = ReadNotes()
        for note in self._remarks:
            read_notes.add(note.code, note)
        return read_notes

    def head_sort(self, position: int, dated: bool = False) -> CellType:
        """What the first cells hold. 20240131 is a date by the column's name, an option or the fit."""
        texts, name = self._head_texts(position), self.layout.names[self.layout.positions.index(position)]
        if (sort := column_sort(texts)) == "number" and (
            dated or self._options.dates == "ymd" or DATE_NAME.search(name)
        ):
            numbers = [text for text in texts if sort_of(text) == "number"]
            if numbers and all(READERS["date"][0](text, "ymd") is not None for text in numbers):
                return "date"
        return sort

    def sort(self, position: int, dated: bool) -> CellType:
        """What the column holds, judged by the first stretch in which it holds anything."""
        sort = self.head_sort(position, dated)
        return column_sort(self._sample(position)) if sort == "blank" else sort

    def spelling(self, position: int, sort: CellType) -> Spelling:
        """How a column of values is written, as far as this file shows it."""
        sample, conventions = self._sample(position), READERS[sort][1]
        if sort == "number":
            bare = (text.strip(SIGNS + " ") for text in sample)
            own = self.decimals if self._options.decimal else narrowed(sort, DECIMALS, bare)
            conventions = own if len(own) == 1 else self.decimals
        elif sort == "date" and self._options.dates:
            conventions = (self._options.dates,)
        everywhere = partial(self._everywhere, position)
        return Spelling(self._name, sort, sample, conventions, self._points(sample), everywhere)

    def _points(self, sample: list[str]) -> Points:
        if self._typed:
            return "typed"
        if self.layout.fields > 1 and self.layout.separator in ",;":
            return "decimal" if self.layout.separator == "," else "unlikely"
        return "open" if may_be_grouped(sample) else "likely"

    @cached_property
    def decimals(self) -> tuple[str, ...]:
        """The decimal mark of the file, if it was given or all columns that show one agree. Else both."""
        if self._options.decimal:
            return (self._options.decimal,)
        columns = [self._head_texts(position)[:_ROWS_FOR_DECIMAL] for position in self.layout.positions]
        columns = [texts for texts in columns if column_sort(texts) == "number"]
        shown = {narrowed("number", DECIMALS, texts) for texts in columns} - {DECIMALS}
        commas = self.layout.separator == ";" and any("," in "".join(texts) for texts in columns)
        if not shown and commas and any(map(may_be_grouped, columns)):
            return (",",)
        return shown.pop() if len(shown) == 1 and not self._typed else DECIMALS

    def _sample(self, position: int) -> list[str]:
        """The first stretch of the column that holds anything."""
        if position not in self._samples:
            stretches = chain([self._head_texts(position)], self._everywhere(position))
            filled = (texts for texts in stretches if not _NOTHING.issuperset(map(str.lower, texts)))
            self._samples[position] = next(filled, [])
        return self._samples[position]

    def _head_texts(self, position: int) -> list[str]:
        return [trimmed(cells[position]) for cells in self._head[:HEAD_LINES] if position < len(cells)]

    def _everywhere(self, position: int) -> Iterator[list[str]]:
        for block in self.blocks():
            grid = self.grid(block, {position: None}, ReadNotes())
            yield list(map(trimmed, grid.texts(position)[1]))
            if grid.ends:
                return

    def grid(
        self, block: TextBlock, plan: Mapping[int, Plain | None], read_notes: ReadNotes, keep: bool = False
    ) -> CellGrid:
        """The rows of a block. `keep` keeps those that are no data, such as totals, without values."""
        if self._lines.encoding == "cp1252" and self._options.encoding is None:
            advice = "The file is read as Windows-1252; if labels look garbled, give "
            read_notes.add("windows_1252", Note("windows_1252", advice, Option("encoding")))
        pays = self.table_bytes > POLARS_FILE_BYTES or "polars" in sys.modules
        if pays and polars_works() and not (block.last or self.json):
            from phifit.data.files.text.bulk import bulk_grid

            if (grid := bulk_grid(block, self.layout, plan, keep)) is not None:
                return grid
        records = self._rows(self._records(block, read_notes), read_notes, keep)
        if (second := next_table(records, self.layout.valued, self.layout.start)) is not None:
            records = self._above_table(records, second, read_notes)
        labels = [at for at, plain in plan.items() if plain is None]
        # A large file that stops within a line was cut short; a small one was typed that way.
        cut_short = block.unfinished and self.origin.size > POLARS_FILE_BYTES
        if cut_short:
            read_notes.add(
                "no_line_end",
                "The last line has no line end. If the file was cut short, its last value is too",
            )
        broken_off = cut_short and bool(records) and len(records[-1].cells) < self.layout.fields
        ends = (block.last and not broken_off) or second is not None
        end = self._table_end(records, labels) if ends else len(records)
        if below := [record.line for record in records[end:] if not is_blank(record.cells)]:
            read_notes.add("footer", "A total or a remark below the table is not taken as data", below)
        width = self.layout.positions[-1] + 1
        odd = [record for record in records[:end] if len(record.cells) != width and record.cells]
        self._check_lengths(odd, block, read_notes)
        records = records if keep else records[:end]
        rows = [cells + [""] * (width - len(cells)) if len(cells) < width else cells for _, cells in records]
        return ListGrid(rows, [record.line for record in records], end, second is not None)

    def captions(self, block: TextBlock, grid: CellGrid, labels: Collection[int]) -> dict[int, Caption | str]:
        """The rows that their words may mark as totals. `labels` are the columns used as categories."""
        last = block.last or grid.ends
        words = self._head_words | caption_words(self._lines.text(block)) if last else self._head_words
        words = frozenset(word for word in words if word[-1] in block.data and not self.json)
        if not words:
            return {}
        return captions_of(
            grid, block.data, words, self._lookalikes, self.layout, labels, last, self.decimals[0]
        )

    def check_cells(self, grid: CellGrid, positions: Collection[int], excused: Sequence[int]) -> None:
        """Refuse cells that are known to be wrong, in all but the `excused` rows. Text has none."""

    def _records(self, block: TextBlock, read_notes: ReadNotes, strict: bool = True) -> list[TextRecord]:
        text = self._lines.text(block)
        if self.json:
            return json_records(text, block.line, self.layout.names, self._name, read_notes)
        return delimited_records(text, block.line, self.layout.separator, self._name, strict)

    def _json_layout(self, text: str) -> TextLayout:
        self._options.allow_only(("decimal", "dates", "encoding"), "JSON Lines")
        names = tuple(dict.fromkeys(name for _, row in json_objects(text, 1, self._name) for name in row))
        if not names:
            raise DataError(
                "empty_file", f"The objects in {self._name} have no keys. Give each the values of one row."
            )
        return TextLayout(",", names, tuple(range(len(names))), len(names), 1)

    def _rows(self, records: list[TextRecord], read_notes: ReadNotes, keep: bool) -> list[TextRecord]:
        """The records without comments and blank lines. In a single column, a blank line is an empty cell."""
        rows = []
        for record in records:
            cells = record.cells
            if is_blank(cells):
                if keep and (len(cells) > 1 or len(self.layout.names) == 1):
                    rows.append(record)
            elif is_comment(cells) and not self.json:
                read_notes.add("comment", 'A line that starts with "# " is taken as a comment', [record.line])
            else:
                rows.append(record)
        return rows

    def _table_end(self, records: list[TextRecord], labels: Sequence[int]) -> int:
        return len(records) if self.json else table_end(records, self.layout, labels)

    def _above_table(self, records: list[TextRecord], second: int, read_notes: ReadNotes) -> list[TextRecord]:
        """The records above a second table, if the user chose this one and a blank line ends it."""
        filled = [record for record in records[: second + 1] if not is_blank(record.cells)]
        line = records[second].line
        where = f"Line {line} of {self._name} has words in place of values"
        if not is_apart(filled, len(filled) - 1):
            raise DataError(
                "second_table",
                f"{where}. Delete it; or if a second table starts there, put a blank line above it.",
            )
        if self._options.header is None:
            raise DataError(
                "second_table",
                f"{where}: a second table starts there. Choose one by the line of its names, as in ",
                read_option("header", self.layout.header),
                f" for the first, or {line} for the second.",
            )
        read_notes.add("second_table", "Another table follows, and is not read", [line])
        return records[:second]

    def _check_lengths(self, records: list[TextRecord], block: TextBlock, read_notes: ReadNotes) -> None:
        width = self.layout.positions[-1] + 1
        for line, cells in records:
            has = f"Line {line} of {self._name} has {len(cells)} cells, but the table has {width} columns."
            if len(cells) < width and is_misseparated(cells, self.layout):
                raise DataError("ragged_row", f"{has} Separate its values as those of the other rows are.")
            if not is_blank(cells[width:]) or (self.layout.separator == " " and len(cells) < width):
                raise DataError(
                    "ragged_row",
                    f"{has} Put quotes around a cell that holds the separator, write NA for a missing "
                    f"value, or give the separator, as in ",
                    read_option("separator", ";"),
                    ".",
                )
            if len(cells) < width and block.unfinished and line == block.line + block.size - 1:
                raise DataError(
                    "damaged_file",
                    f"{has} The file ends there, so it looks truncated. Copy or export it again.",
                )
            if len(cells) < width:
                read_notes.add(
                    "short_row", "A row has too few cells, so its last values are taken as missing", [line]
                )
