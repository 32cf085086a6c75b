"""What a workbook says and its reader does not: how far a sheet reaches, formulas and formats.

The reader fills a dense grid from the first cell to the last, so the reach has to be known before it starts.
"""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

#: A cell's row and column, from 0.
Place = tuple[int, int]

#: The start of an xlsx cell that holds something. Searching the bytes is ten times faster than parsing them.
_CELL = rb"<(?:\w+:)?c\s[^>]*?\br=[\"']([A-Z]+)(\d+)[^>]*(?<!/)>\s*(?=<[^/])"
_FORMULA = rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)\s*"
_VALUE = rb"<(?:\w+:)?v>"
#: The most that a sheet has.
_COLUMNS = 1 << 14
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{part}:1.0}}" for part in ("table", "office"))


class Survey(NamedTuple):
    """What is known of a sheet apart from its values.

    Attributes:
        last: The last row and the last column that hold anything.
        uncalculated: The formulas without a result.
        percents: For each column, how many cells are shown as percentages.
        negatives: The stored numbers below zero. In a clock's format, the reader wraps them around midnight.
    """

    last: Place = (0, 0)
    uncalculated: tuple[Place, ...] = ()
    percents: Mapping[int, int] = {}
    negatives: Callable[[], Mapping[Place, float]] = dict


def is_percent(number_format: str) -> bool:
    """Whether the format multiplies by 100. A sign in quotes or after a backslash is only shown.

    >>> is_percent("0.0%"), is_percent('0.0"%"')
    (True, False)
    """
    return "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^\]]*\]', "", number_format)


def cell_name(row: int, column: int) -> str:
    """A place as a spreadsheet writes it.

    >>> cell_name(0, 25), cell_name(9, 26)
    ('Z1', 'AA10')
    """
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"


class Xlsx:
    """The sheets of an xlsx archive, by name."""

    def __init__(self, archive: ZipFile) -> None:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        parts = {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"]).lower() for link in links}
        members = {f"/{member.lower()}": member for member in archive.namelist()}
        self._members = {
            sheet.attrib["name"]: members.get(posixpath.normpath(parts.get(value, "")), "")
            for sheet in book.iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        self._archive = archive
        styles = members.get("/xl/styles.xml")
        self._percent_styles = _percent_styles(ElementTree.fromstring(archive.read(styles))) if styles else []
        self._stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))

    def survey(self, sheet: str) -> Survey:
        xml, last, letters = self._archive.read(self._members[sheet]), 0, {b"A"}
        for cell in re.finditer(_CELL, xml):
            letters.add(cell[1])
            last = max(last, int(cell[2]) - 1)
        styled = rb"(?=<[^>]*\ss=[\"'](?:%s)[\"'])%s" % (b"|".join(self._percent_styles), _CELL)
        percents = (
            Counter(_column(cell[1]) for cell in re.finditer(styled, xml)) if self._percent_styles else {}
        )
        return Survey(
            (last, max(map(_column, letters))), self._uncalculated(xml), percents, partial(_negatives, xml)
        )

    def _uncalculated(self, xml: bytes) -> tuple[Place, ...]:
        """Programs that cannot calculate store no result; or zeros, and ask for a calculation on opening."""
        if not re.search(rb"f[ >]", xml):
            return ()
        formulas = list(re.finditer(rb"%s%s(?:%s([^<]*))?" % (_CELL, _FORMULA, _VALUE), xml))
        calculated = {cell[1] for cell in formulas if cell[3] not in (None, b"", b"0")}
        return tuple(
            (int(cell[2]) - 1, _column(cell[1]))
            for cell in formulas
            if (self._stale and cell[1] not in calculated) or not (cell[3] or b't="str"' in cell[0])
        )


def _percent_styles(styles: ElementTree.Element) -> list[bytes]:
    """The numbers of the cell styles that show a percentage. Formats 9 and 10 are built in."""
    formats = {"9": "0%", "10": "0.00%"} | {
        each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")
    }
    used = (formats.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/*"))
    return [b"%d" % number for number, text in enumerate(used) if is_percent(text)]


def _negatives(xml: bytes) -> dict[Place, float]:
    cells = re.findall(rb"%s(?:%s)?%s(-[\d.eE+-]+)<" % (_CELL, _FORMULA, _VALUE), xml)
    return {(int(row) - 1, _column(letters)): float(value) for letters, row, value in cells}


def xls_survey(content: bytes, sheet: str) -> Survey:
    """A sheet in the binary format of Excel 97."""
    import xlrd

    book = xlrd.open_workbook(
        file_contents=content, on_demand=True, formatting_info=True, logfile=io.StringIO()
    )
    formats = [book.format_map.get(style.format_key) for style in book.xf_list]
    shows_percent = [each is not None and is_percent(each.format_str or "") for each in formats]
    percents, negatives = Counter[int](), {}
    for row, cells in enumerate(book.sheet_by_name(sheet).get_rows()):
        for column, cell in enumerate(cells):
            if cell.ctype == xlrd.XL_CELL_NUMBER:
                percents[column] += shows_percent[cell.xf_index]
            elif cell.ctype == xlrd.XL_CELL_DATE and cell.value < 0:
                negatives[row, column] = cell.value
    return Survey(percents=percents, negatives=negatives.copy)


def ods_surveys(archive: ZipFile) -> dict[str, Survey]:
    """Each sheet of an ODS archive, in which one element stands for any number of equal rows or cells."""
    surveys: dict[str, Survey] = {}
    row, last, uncalculated, percents = 0, (0, 0), list[Place](), Counter[int]()
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag == f"{_TABLE}table-row":
            column, rows = 0, int(element.get(f"{_TABLE}number-rows-repeated", 1))
            for cell in element:
                columns = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                valued = f"{_OFFICE}value-type" in cell.attrib
                if valued or f"{_TABLE}formula" in cell.attrib:
                    last = row + rows - 1, max(last[1], column + columns - 1)
                    uncalculated += [] if valued or len(cell) else [(row, column)]
                if cell.get(f"{_OFFICE}value-type") == "percentage":
                    percents.update(dict.fromkeys(range(column, column + min(columns, _COLUMNS)), rows))
                column += columns
            row += rows
            element.clear()
        elif element.tag == f"{_TABLE}table":
            surveys[element.get(f"{_TABLE}name", "")] = Survey(last, tuple(uncalculated), percents)
            row, last, uncalculated, percents = 0, (0, 0), [], Counter()
    return surveys


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1
