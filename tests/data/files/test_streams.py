"""Files too large for memory, played by small files and small blocks."""

import errno
import gc
import gzip
import io
import sys
import tempfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import phifit
from phifit.data.files import columnar, pieces, scratch
from phifit.data.files import table as files
from phifit.data.files.stream import StreamSource
from phifit.data.files.text import blocks, file
from phifit.data.open import open_table, read
from phifit.errors import DataError

SIZE = 6000
FRAME = pl.DataFrame(
    {
        "x": np.append(np.arange(SIZE - 1.0), 0.5),
        "g": ["a", "b", None] * (SIZE // 3 - 1) + ["a", "b", "last"],
        "y": np.random.default_rng(0).normal(size=SIZE),
    }
)
TEXT = FRAME.write_csv().replace(".0,", ",")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(blocks, "FIRST_BYTES", 20_000)
    monkeypatch.setattr(file, "POLARS_FILE_BYTES", 20_000)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 2000)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "data.csv").write_text(TEXT, newline="")
    return path


@pytest.fixture
def temporary_files(monkeypatch):
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: made.append(make(**options)) or made[-1])
    return made


def rows_of(chunk):
    labels = chunk.columns["g"]
    texts = [None if code < 0 else labels.levels[code] for code in labels.codes]
    return list(zip(chunk.positions(), chunk.columns["x"], texts, chunk.columns["y"], strict=True))


def size_of(chunk):
    return chunk.size


def stored(form, folder, monkeypatch):
    path = folder / "data"
    if form == "lazy":
        return FRAME.lazy()
    if form == "pipe":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
        return "-"
    if form in ("folder", "glob"):
        parts = [FRAME[:0], FRAME[:100].cast({"x": pl.Int64}), FRAME[:0], FRAME[100:].select("y", "g", "x")]
        for number, part in enumerate(parts):
            part.write_parquet(folder / f"{number}.parquet")
            part.write_csv(folder / f"{number}.csv")
        return folder if form == "folder" else folder / "*.csv"
    if form in ("parquet", "ipc", "ndjson"):
        getattr(FRAME, f"write_{form}")(path)
        return path
    messy = (
        "Title\r\n\r\n" + TEXT.replace(",", ";").replace(".", ",").replace("5\n", "5\n;;\n") + "Total;;1\n"
    )
    content = {"csv": TEXT.encode(), "gzip": gzip.compress(TEXT.encode()), "messy": messy.encode("utf-16")}
    path.write_bytes(content[form])
    return path


@pytest.mark.parametrize("form", "csv gzip messy pipe glob ndjson parquet ipc folder lazy".split())  # noqa: SIM905
def test_every_sweep_gives_the_rows_in_the_same_cuts(form, tmp_path, monkeypatch):
    table = open_table(stored(form, tmp_path, monkeypatch))
    cuts = []
    for threads in 1, 3:
        source = table.select(["x", "g", "y"], threads=threads)
        assert isinstance(source, StreamSource)
        cuts += [source.sweep(lambda chunk: [chunk.size]) for _ in range(2)]
        assert source.sweep(rows_of) == FRAME.with_row_index().rows()
        assert set(rows_of(source.preview())) < set(FRAME.with_row_index().rows())
        assert source.size == SIZE
    assert len(cuts[0]) > 2
    assert all(other == cuts[0] for other in cuts)
    assert sum(batch.cells.height for batch in table.batches(["x"])) >= SIZE
    assert table.select([]).sweep(size_of) == SIZE
    monkeypatch.setattr(files, "RESIDENT_BYTES", 10**9)
    assert table.select(["x", "g", "y"]).sweep(rows_of) == FRAME.with_row_index().rows()


def test_a_csv_is_parsed_once_and_keeps_its_lines_and_notes(path, monkeypatch):
    path.write_text(TEXT.replace("\n4000,", "\n\nn/a,"), newline="")
    source = read(path).select(["x"])
    first = source.sweep(lambda chunk: chunk.lines().tolist())
    monkeypatch.setattr(file.TextFile, "blocks", None)
    assert source.sweep(lambda chunk: chunk.lines().tolist(), width=1000) == first
    assert first == [*range(2, 4002), *range(4003, SIZE + 3)]
    assert source.notes() == ('"n/a" in column "x" is taken as a missing value: line 4003.',)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "1,5", [7, 1.5]),
        ("1.234", "1,5", [1234, 1.5]),
        ("", "2.5", [np.nan, 2.5]),
        ("02/01/1970", "13/01/1970", [1, 12]),
    ],
)
def test_the_last_block_can_settle_how_the_first_is_read(path, early, late, expected):
    path.write_text("n;v\n" + f"1;{early}\n" * 30_000 + f"1;{late}\n")
    values = read(path).select(["v"]).sweep(lambda chunk: chunk.columns["v"].tolist())
    assert_array_equal([values[0], values[-1]], expected)


def test_a_column_that_starts_with_na_may_be_labels(path):
    path.write_text("n,v\n" + "1,NA\n" * 30_000 + "1,EU\n")
    assert read(path).select(["v"]).sweep(lambda chunk: int((chunk.columns["v"].codes >= 0).sum())) == 30_001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("\n4000,", "\noops,"), 'line 4002 .* "oops"'),
        (TEXT.replace("\n4000,", "\n4,000,"), "Line 4002 .* 4 cells"),
        (TEXT[: TEXT.index("\n5000,") + 4], "Line 5002 .* truncated"),
        (TEXT.replace("\n4000,b", "\n4000,\udce9").replace("\n4,", "\n4,é"), "not UTF-8 on line 4002"),
        ("x,g\n" + "pending,a\n" * 500 + "".join(f"{n}.5,a\n" for n in range(9000)), '"0.5" on line 502'),
    ],
    ids=["text", "long row", "truncated", "encoding", "text first"],
)
def test_faults_far_into_a_file_are_named(path, monkeypatch, text, message):
    path.write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(DataError, match=message):
        read(path).select(["x", "g"]).sweep(size_of)


def test_a_large_file_that_stops_within_a_label_is_truncated_and_not_a_footnote(path):
    path.write_text("g,x\n" + "north,1.5\n" * 120_000 + "nor")
    with pytest.raises(DataError, match="truncated"):
        read(path).select(["x"]).sweep(size_of)


def test_stray_text_in_a_lazy_frame_has_its_row():
    frame = pl.LazyFrame({"v": ["2020-01-01", "2020-01-02"] * 2100 + ["oops"]})
    with pytest.raises(DataError, match='row 4200 has "oops"'):
        open_table(frame).select(["v"]).sweep(size_of)


def test_partition_folders_are_columns(tmp_path):
    FRAME.drop_nulls().write_parquet(tmp_path / "set", partition_by="g")
    counts = read(tmp_path / "set").select(["g"]).sweep(lambda chunk: list(chunk.columns["g"].levels))
    assert set(counts) == {"a", "b", "last"}


@pytest.mark.parametrize("write", ["write_csv", "write_parquet"])
def test_a_file_that_changes_is_an_error(path, write):
    getattr(FRAME, write)(path)
    source = read(path).select(["x"])
    source.revisited = True
    source.sweep(size_of)
    getattr(FRAME[1:], write)(path)
    with pytest.raises(DataError, match="has changed"):
        source.sweep(size_of)


def test_extra_columns_follow_the_rows(path):
    source = read(path).select(["x"], extra={"w": np.arange(SIZE)})
    assert source.sweep(lambda chunk: chunk.columns["w"].tolist()) == list(range(SIZE))
    for size in 10, SIZE + 1:
        with pytest.raises(DataError, match=f"6,000 rows, but w has {size:,}"):
            read(path).select(["x"], extra={"w": np.ones(size)}).sweep(size_of)


class Full(io.BytesIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_is_an_error(path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: Full())
    with pytest.raises(DataError, match=r"No space left.*TMPDIR"):
        read(path).select(["x"]).sweep(size_of)


@pytest.mark.parametrize("group", [7, 450, 700, 2500, SIZE])
def test_row_groups_of_any_size_give_every_row_once(path, monkeypatch, group):
    monkeypatch.setattr(pieces, "_SLICE_ROWS", 2000)
    FRAME.cast({"x": pl.Float32}).write_parquet(path, row_group_size=group, use_pyarrow=True)
    source = read(path).select(["x", "g", "y"])
    assert source.sweep(rows_of) == FRAME.with_row_index().rows()
    assert max(source.sweep(lambda chunk: [chunk.size])) <= 2000 // 3


def test_a_parquet_file_that_only_polars_can_open_is_streamed(path):
    FRAME.with_columns(big=pl.lit(1, pl.Int128)).write_parquet(path, row_group_size=500)
    assert read(path).select(["x", "g", "y"]).sweep(rows_of) == FRAME.with_row_index().rows()


def test_parquet_is_copied_only_to_save_decoding_and_only_if_there_is_room(path, monkeypatch):
    FRAME.write_parquet(path)
    monkeypatch.setattr("phifit.rows.rows.SERIAL_CELLS", 0)
    reads, copies, read_once = [], [], StreamSource._read
    monkeypatch.setattr("phifit.data.files.stream.Scratch", lambda: copies.append(1) or scratch.Scratch())
    monkeypatch.setattr(StreamSource, "_read", lambda *given: reads.append(1) or read_once(*given))
    phifit.fit("y ~ x", path)
    assert (len(reads), len(copies)) == (1, 0)
    copied = phifit.fit("y ~ x", path, loss="huber")
    assert (len(reads), len(copies)) == (2, 1)
    with monkeypatch.context() as patch:
        patch.setattr(scratch, "SPARE_BYTES", 1000)
        assert_array_equal(phifit.fit("y ~ x", path, loss="huber").se, copied.se)
    assert len(copies) == 1
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: Full())
    assert_array_equal(phifit.fit("y ~ x", path, loss="huber").se, copied.se)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_spill_is_closed_when_a_sweep_is_cut_short(path, temporary_files, error):
    def fail(chunk):
        raise error

    source = read(path).select(["x"])
    with pytest.raises(error):
        source.sweep(fail)
    assert [made.closed for made in temporary_files] == [True]
    assert source.sweep(size_of) == SIZE
    del source
    gc.collect()
    assert [made.closed for made in temporary_files] == [True, True]
