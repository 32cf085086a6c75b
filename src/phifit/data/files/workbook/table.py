"""Workbooks as a table: which sheet of each is meant, and loading it."""

import io
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from phifit.data.files.options import TEXT_OPTIONS, ReadOptions, read_option
from phifit.data.files.origin import Origin
from phifit.data.files.stream import Scan
from phifit.data.files.table import FileTable
from phifit.data.files.text.file import HEAD_LINES, TextFile
from phifit.data.files.text.table import TextTable
from phifit.data.files.workbook.sheet import SheetFile
from phifit.data.files.workbook.survey import Place, Survey, Xlsx, cell_name, ods_surveys, xls_survey
from phifit.data.names import folded
from phifit.data.source import ColumnType
from phifit.errors import DataError, quoted, suggestion
from phifit.notes import Note

#: A sheet may span this many cells, or this many for each byte of its file. A filled cell takes a few bytes.
_CELLS, _CELLS_PER_BYTE = 1 << 19, 10


class Workbook:
    """One file. Each sheet is loaded at most once, when it is first looked at."""

    def __init__(self, origin: Origin, options: ReadOptions) -> None:
        options.allow_only(("sheet", "decimal", "dates", "header"), "a workbook")
        self._origin, self._options, content = origin, options, origin.read()
        self._room = max(_CELLS, _CELLS_PER_BYTE * len(content))
        self._xlsx: Xlsx | None = None
        self._surveys: dict[str, Survey] = {}
        self._loaded: dict[str, CalamineSheet] = {}
        self._files: dict[str, SheetFile] = {}
        with self._reading():
            archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
            if archive and "xl/workbook.xml" in archive.namelist():
                self._xlsx = Xlsx(archive)
            elif archive and "content.xml" in archive.namelist():  # opening it loads every sheet
                self._surveys = ods_surveys(archive)
                for name, survey in self._surveys.items():
                    self._check_reach(name, survey.last)
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        #: The sheets that may be meant.
        self.sheets = self._filled() if options.sheet is None else [self._named(options.sheet)]

    def file(self, columns: Sequence[str]) -> SheetFile:
        """The only sheet, or else the one that has more of the `columns` than any other."""
        names, notes, wanted = self.sheets, [], set(map(folded, columns))
        if len(names) > 1:
            counts = [len(self._columns(name) & wanted) for name in names]
            names = [name for name, count in zip(names, counts, strict=True) if count == max(counts)]
            notes = [Note("sheet", f'The sheet "{names[0]}" is read, since no other has these columns')]
        if len(names) > 1:
            example = read_option("sheet", names[0])
            held = "these columns on " * (len(names) < len(self.sheets))
            raise DataError(
                "ambiguous_sheet",
                f"{self._origin.name} has {held}the sheets {quoted(names)}. Name one, as in ",
                example,
                ".",
            )
        if names[0] not in self._files:
            self._files[names[0]] = self._whole(names[0], notes)
        return self._files[names[0]]

    def _whole(self, name: str, notes: list[Note]) -> SheetFile:
        with self._reading():
            rows = self._sheet(name).to_python(skip_empty_area=False)
            is_xls = self._origin.read(2) != b"PK"
            survey = xls_survey(self._origin.read(), name) if is_xls else self._surveys.get(name, Survey())
        return SheetFile(self._title(name), rows, self._options, survey, notes)

    def _columns(self, name: str) -> set[str]:
        with self._reading():
            head = self._sheet(name).to_python(False, HEAD_LINES + (self._options.header or 0))
        try:
            return set(map(folded, SheetFile(name, head, self._options, Survey()).layout.names))
        except DataError:  # it holds no table
            return set()

    def _filled(self) -> list[str]:
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        return [name for name in names if self._sheet(name).height] or self._book.sheet_names[:1]

    def _named(self, sheet: str | int) -> str:
        """A name, in any letter case, or else a number from 1."""
        names = self._book.sheet_names
        known = {str(number): name for number, name in enumerate(names, 1)}
        known |= {name.lower(): name for name in names}
        if str(sheet).lower() not in known:
            raise DataError("no_sheet", f'No sheet "{sheet}". {suggestion(str(sheet), names, "sheets")}')
        return known[str(sheet).lower()]

    def _sheet(self, name: str) -> CalamineSheet:
        if name not in self._loaded:
            with self._reading():
                if self._xlsx:
                    self._surveys[name] = self._xlsx.survey(name)
                    self._check_reach(name, self._surveys[name].last)
                sheet = self._book.get_sheet_by_name(name, load_merged_cells=False)
            self._check_reach(name, sheet.end or (0, 0))
            self._loaded[name] = sheet
        return self._loaded[name]

    def _check_reach(self, name: str, last: Place) -> None:
        if (last[0] + 1) * (last[1] + 1) > self._room:
            raise DataError(
                "far_cell",
                f"{self._title(name)} is nearly empty, yet reaches as far as {cell_name(*last)}. Delete the "
                "cells that lie far from the table, or save the table alone as CSV.",
            )

    def _title(self, name: str) -> str:
        return f'{self._origin.name} (sheet "{name}")'

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (CalamineError, BadZipFile, zlib.error, ParseError, KeyError, OverflowError) as error:
            reason = str(error).partition("\n")[0]
            raise DataError(
                "damaged_file",
                f"{self._origin.name} is no workbook that can be read ({reason}). If it is a ZIP archive, "
                "unpack it; if it has a password, remove that; if it is truncated, copy it again.",
            ) from None


def workbook_table(origins: Sequence[Origin], options: ReadOptions) -> FileTable:
    """Files of which some or all are workbooks, as one table."""
    if texts := [origin for origin in origins if origin.format != "sheet"]:
        options.allow_only(TEXT_OPTIONS, texts[0].name)
    files = [(Workbook if each.format == "sheet" else TextFile)(each, options) for each in origins]
    table = _Undecided(files)
    return table if any(isinstance(f, Workbook) and len(f.sheets) > 1 for f in files) else table.having(())


class _Undecided(FileTable):
    """Files whose sheets are chosen once it is known which columns are wanted."""

    def __init__(self, files: Sequence[Workbook | TextFile]) -> None:
        self._files = files

    def having(self, names: Sequence[str]) -> TextTable:
        return TextTable([file.file(names) if isinstance(file, Workbook) else file for file in self._files])

    def expecting(self, types: Mapping[str, ColumnType]) -> TextTable:  # type: ignore[override]
        return self.having(list(types)).expecting(types)

    @cached_property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.having(()).names

    def kinds(self) -> dict[str, str]:
        return self.having(()).kinds()

    def _scan(self, names: Sequence[str], labels: Sequence[str], threads: int | None, cells: bool) -> Scan:
        return self.having(names)._scan(names, labels, threads, cells)
