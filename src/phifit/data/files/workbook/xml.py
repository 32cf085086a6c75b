"""What a workbook's XML says and its reader does not: how far a sheet reaches, and what was never calculated.

The reader fills a dense grid from the first cell to the last, so the reach has to be known before it starts.
"""

import posixpath
import re
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

#: A cell's row and column, from 0.
Place = tuple[int, int]

#: The start of an xlsx cell that holds something. Searching the bytes is ten times faster than parsing them.
_CELL = rb"<(?:\w+:)?c\s[^>]*?\br=[\"']([A-Z]+)(\d+)[^>]*(?<!/)>\s*(?=<[^/])"
_FORMULA = rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)\s*"
_VALUE = rb"<(?:\w+:)?v>"
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{part}:1.0}}" for part in ("table", "office"))


class Survey(NamedTuple):
    """`last` is the last row and the last column that hold anything."""

    last: Place = (0, 0)
    uncalculated: tuple[Place, ...] = ()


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
        self._stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))

    def survey(self, sheet: str) -> Survey:
        xml, last, letters = self._xml(sheet), 0, {b"A"}
        for cell in re.finditer(_CELL, xml):
            letters.add(cell[1])
            last = max(last, int(cell[2]) - 1)
        return Survey((last, max(map(_column, letters))), self._uncalculated(xml))

    def negatives(self, sheet: str) -> dict[Place, float]:
        """The stored numbers below zero."""
        cells = re.findall(rb"%s(?:%s)?%s(-[\d.eE+-]+)<" % (_CELL, _FORMULA, _VALUE), self._xml(sheet))
        return {(int(row) - 1, _column(letters)): float(value) for letters, row, value in cells}

    def _xml(self, sheet: str) -> bytes:
        return self._archive.read(self._members[sheet])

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


def ods_surveys(archive: ZipFile) -> dict[str, Survey]:
    """Each sheet of an ODS archive, in which one element stands for any number of equal rows or cells."""
    surveys: dict[str, Survey] = {}
    row, last, uncalculated = 0, (0, 0), list[Place]()
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag == f"{_TABLE}table-row":
            column, rows = 0, int(element.get(f"{_TABLE}number-rows-repeated", 1))
            for cell in element:
                columns = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                valued = f"{_OFFICE}value-type" in cell.attrib
                if valued or f"{_TABLE}formula" in cell.attrib:
                    last = row + rows - 1, max(last[1], column + columns - 1)
                    uncalculated += [] if valued or len(cell) else [(row, column)]
                column += columns
            row += rows
            element.clear()
        elif element.tag == f"{_TABLE}table":
            surveys[element.get(f"{_TABLE}name", "")] = Survey(last, tuple(uncalculated))
            row, last, uncalculated = 0, (0, 0), []
    return surveys


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1
