"""Many files as one table: which of them hold its rows, in what order, and what their folders' names say."""

import datetime
import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from phifit.data.labels import NUMBER
from phifit.errors import DataError

FolderValue = int | float | bool | datetime.date | str | None

#: What marks a table whose folder also keeps the files of its earlier versions, and how to read such a table.
_VERSIONED = {
    "_delta_log": ("Delta Lake", "polars.scan_delta(path)"),
    "metadata/*.metadata.json": ("Iceberg", "polars.scan_iceberg(path)"),
    ".hoodie": ("Hudi", "the Arrow table that Hudi's own reader gives"),
}
_PARQUET_NAME = re.compile(r"(?!_)([^.]+|.+\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd?))?)", re.IGNORECASE)
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "")


def matching_files(pattern: str) -> tuple[list[str], int]:
    """The files that match, and the number of leading folders that the pattern spells out."""
    depth = len(list(takewhile(lambda part: not glob.has_magic(part), Path(pattern).parent.parts)))
    return _data_files(glob.glob(pattern, recursive=True), depth), depth


def parquet_files(folder: str) -> tuple[list[str], int]:
    """As `matching_files`, for the Parquet files at any depth. Hive and Trino give theirs no extension."""
    found, depth = glob.glob("**/*", root_dir=folder, recursive=True), len(Path(folder).parts)
    named = [os.path.join(folder, name) for name in found if _PARQUET_NAME.fullmatch(Path(name).name)]
    return _data_files(named, depth), depth


def _data_files(names: Iterable[str], depth: int) -> list[str]:
    """Folders such as `_temporary` are the bookkeeping of the program that wrote the files."""
    files = [
        name
        for name in names
        if os.path.isfile(name)
        and not any(part[0] == "_" and "=" not in part for part in Path(name).parent.parts[depth:])
    ]
    return sorted(dict.fromkeys(files), key=_natural_order)


def _natural_order(name: str) -> tuple[list[list[str | int]], str]:
    """Runs of digits count as numbers, so that `part.2` comes before `part.10`."""
    runs = (enumerate(re.split("([0-9]+)", part)) for part in Path(name).parts)
    return [[int(run) if at % 2 else run for at, run in part] for part in runs], name


def refuse_versioned(files: Iterable[str]) -> None:
    """Only its log says which files of a lakehouse table have been deleted or replaced."""
    for folder in {folder for file in files for folder in Path(file).absolute().parents}:
        for mark, (kind, reader) in _VERSIONED.items():
            if glob.glob(mark, root_dir=folder):
                raise DataError(
                    "versioned_table",
                    f'The folder "{folder}" is a {kind} table, whose files may hold deleted rows. Pass '
                    f"{reader} as the data, or export the table to plain Parquet.",
                )


def named_folders(folders: Iterable[str]) -> dict[str, str]:
    """The name and the text of each folder like `year=2020`."""
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(name): unquote(text) for name, mark, text in pairs if name and mark}


def folder_values(files: Sequence[str]) -> list[dict[str, FolderValue]]:
    """The columns that each file gets from its folders. A column has one type, which keeps its values apart.

    >>> folder_values(["n=1/v=1.1/a.parquet", "n=2.5/v=1.10/a.parquet"])
    [{'n': 1.0, 'v': '1.1'}, {'n': 2.5, 'v': '1.10'}]
    """
    texts = [named_folders(Path(file).parent.parts) for file in files]
    names = {name for each in texts for name in each}
    values = {name: _typed({each.get(name, "") for each in texts}.difference(_NO_VALUE)) for name in names}
    return [{name: values[name].get(text) for name, text in each.items()} for each in texts]


def _typed(texts: set[str]) -> dict[str, FolderValue]:
    readers: tuple[Callable[[str], FolderValue], ...] = (
        (int, float)
        if all(map(NUMBER.fullmatch, texts))
        else (_boolean, datetime.date.fromisoformat, datetime.datetime.fromisoformat)
    )
    for read in readers:
        with suppress(ValueError):
            values = {text: read(text) for text in texts}
            if len(set(values.values())) == len(texts):
                return values
    return {text: text for text in texts}


def _boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))
