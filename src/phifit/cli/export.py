"""Writing rows a batch at a time, to standard output or to a file that is complete or absent."""

import sys
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl

from phifit.cli.options import free_name
from phifit.data.files.table import Dialect, FileTable
from phifit.errors import OptionError
from phifit.files import replacing

Frames = Iterable[pl.DataFrame]

#: How a cell starts if a spreadsheet would run it as a formula.
_RUNNABLE = r"^(\s*[-=+@]|[\t\r])"
#: Signed numbers, with any grouping, and lone signs: these start so too, but are only values.
_HARMLESS = r"^\s*[-+]+\s*$|^\s*[-+]?[\d.,' \u00a0\u202f]*\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*$"
_SEPARATORS = {".csv": ",;", ".tsv": "\t", ".txt": ",;\t|", "": ",;\t|"}


def beside(cells: pl.DataFrame, added: Mapping[str, Any]) -> pl.DataFrame:
    """The file's cells and the new columns. A name that the file has already gets a suffix."""
    taken = {name.lower() for name in cells.columns}
    frame = pl.DataFrame({free_name(name, taken): values for name, values in added.items()}).fill_nan(None)
    return cells.hstack(frame) if cells.width else frame


def write_frames(frames: Frames, path: Path | None, table: FileTable | None, cells: bool = False) -> None:
    """Text keeps the separator and decimal mark of `table`, if it can. The frames may hold its `cells`."""
    suffix, dialect = "" if path is None else path.suffix.lower(), None if table is None else table.dialect
    if suffix in _SEPARATORS:
        allowed, (separator, decimal) = _SEPARATORS[suffix], dialect or Dialect(",", ".")
        write = partial(_write_text, separator if separator in allowed else allowed[0], decimal == ",")
    elif suffix == ".xlsx":
        from phifit.cli.workbook import write_workbook

        write = partial(write_workbook, table if cells and dialect else None)
    else:
        write = partial(_write_typed, suffix, dialect if cells else None)
    frames = frames if suffix in (".jsonl", ".ndjson", ".parquet") else map(_flat, frames)
    if path is None:
        write(frames, sys.stdout.buffer)
        return
    with replacing(path) as draft, draft.open("wb") as stream:
        write(frames, stream)


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    if nested := [name for name, dtype in frame.schema.items() if dtype.is_nested() or dtype == pl.Binary]:
        advice = "Write a .parquet file instead."
        raise OptionError("bad_output", f'Column "{nested[0]}" cannot be written as text. {advice}')
    return frame


def _write_text(separator: str, decimal_comma: bool, frames: Frames, stream: IO[bytes]) -> None:
    for number, frame in enumerate(frames):
        texts = pl.selectors.string() | pl.selectors.categorical() | pl.selectors.enum()
        frame = frame.with_columns(_as_text(texts.cast(pl.String)).name.keep())
        frame = frame.with_columns(_as_clock(name) for name in frame.select(pl.selectors.duration()).columns)
        if number == 0:
            names = pl.select(_as_text(pl.lit(pl.Series(frame.columns)))).transpose()
            stream.write(names.write_csv(separator=separator, include_header=False).encode())
        stream.write(
            frame.write_csv(separator=separator, decimal_comma=decimal_comma, include_header=False).encode()
        )


def _as_text(cells: pl.Expr) -> pl.Expr:
    """An apostrophe in front tells a spreadsheet that the cell is text."""
    return (
        pl.when(cells.str.contains(_RUNNABLE) & ~cells.str.contains(_HARMLESS))
        .then("'" + cells)
        .otherwise(cells)
    )


def _as_clock(name: str) -> pl.Expr:
    """Durations as 36:00:00, which spreadsheets and phifit read back."""
    seconds = (size := pl.col(name).abs()).dt.total_seconds()
    nanoseconds = (size - pl.duration(seconds=seconds)).dt.total_nanoseconds().cast(pl.String).str.zfill(9)
    sign = pl.when(pl.col(name) < size).then(pl.lit("-")).otherwise(pl.lit(""))
    sixties = [(part % 60).cast(pl.String).str.zfill(2) for part in (seconds // 60, seconds)]
    text = pl.format("{}{}:{}:{}.{}", sign, seconds // 3600, *sixties, nanoseconds)
    return text.str.replace(r"\.?0*$", "").alias(name)


def _write_typed(suffix: str, dialect: Dialect | None, frames: Frames, stream: IO[bytes]) -> None:
    """The batches wait on disk, since a column of a text file is numbers only if all its cells are."""
    with TemporaryDirectory(prefix="phifit-") as folder:
        scans = []
        for number, frame in enumerate(frames):
            frame.write_ipc(part := Path(folder, str(number)))
            scans.append(pl.scan_ipc(part))
        whole = pl.concat(scans, how="diagonal_relaxed")
        whole = whole if dialect is None else _with_types(whole, dialect.decimal)
        (whole.sink_parquet if suffix == ".parquet" else whole.sink_ndjson)(stream)


def _with_types(whole: pl.LazyFrame, decimal: str) -> pl.LazyFrame:
    """Convert where nothing is lost: a code such as 007, or one of twenty digits, stays text."""
    whole_number = r"[-+]?(0|[1-9]\d{0,14})"
    number = rf"{whole_number}([{decimal}]\d+)?([eE][-+]?\d+)?"
    for dtype, pattern in (pl.Int64, whole_number), (pl.Float64, number), (pl.Boolean, "(true|false)"):
        fits = whole.select(pl.selectors.string().str.contains(f"^{pattern}$").all()).collect(
            engine="streaming"
        )
        chosen = pl.selectors.by_name([column.name for column in fits if column[0]])
        whole = whole.with_columns(
            chosen.eq("true") if dtype == pl.Boolean else chosen.str.replace(",", ".").cast(dtype)
        )
    return whole
