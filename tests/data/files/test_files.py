"""Files as people save them give the values that they show, or a message that names the cause."""

import datetime as dt
import gzip
import io
import subprocess
import sys
from fractions import Fraction

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal, assert_equal

import phifit
from phifit.data.files.text import blocks, bulk, file
from phifit.data.open import read
from phifit.data.source import Labels
from phifit.errors import DataError, OptionError, PhifitError

NAN = np.nan
CLEAN = "day,région,load\n2020-01-03,NA,1200.5\n2020-02-14,Côte d'Or,-3.25\n2020-03-25,NA,17\n"
VALUES = {"day": [18264, 18306, 18346], "région": ["NA", "Côte d'Or", "NA"], "load": [1200.5, -3.25, 17]}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, ROWS = CLEAN.split("\n", 1)


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def plain(values):
    if isinstance(values, Labels):
        return [None if code < 0 else values.levels[code] for code in values.codes]
    return values.tolist()


def contents(table, names=None, labels=()):
    """The columns, the lines and the notes."""
    names = list(names or table.names)
    source = table.select(names, labels=labels)
    lines = source.sweep(lambda chunk: [] if chunk.file_lines is None else chunk.lines().tolist())
    columns = {name: source.sweep(lambda chunk, name=name: plain(chunk.columns[name])) for name in names}
    return columns, lines, " ".join(source.notes())


SAVED_AS = {
    "clean": (CLEAN, [2, 3, 4]),
    "tabs": (CLEAN.replace(",", "\t"), [2, 3, 4]),
    "pipes": (CLEAN.replace(",", "|"), [2, 3, 4]),
    "aligned": (CLEAN.replace(",", " \t ").replace("Côte d'Or", '"Côte d\'Or"'), [2, 3, 4]),
    "decimal commas": (SEMICOLONS, [2, 3, 4]),
    "thousands points": (SEMICOLONS.replace("1200", "1.200"), [2, 3, 4]),
    "thousands spaces": (SEMICOLONS.replace("1200", "1\u202f200"), [2, 3, 4]),
    "thousands commas": (CLEAN.replace("1200.5", '"1,200.5"'), [2, 3, 4]),
    "minus sign": (CLEAN.replace("-3.25", "−3.25"), [2, 3, 4]),
    "brackets": (CLEAN.replace("-3.25", "(3.25)"), [2, 3, 4]),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), [2, 3, 4]),
    "utf-16": (CLEAN.replace("\n", "\r\n").encode("utf-16"), [2, 3, 4]),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), [2, 3, 4]),
    "windows": (CLEAN.encode("cp1252"), [2, 3, 4]),
    "old mac": (CLEAN.replace("\n", "\r"), [2, 3, 4]),
    "loose accents": (CLEAN.replace("ô", "o\u0302").replace("é", "e\u0301"), [2, 3, 4]),
    "gzip": (gzip.compress(CLEAN.encode()), [2, 3, 4]),
    "no last line end": (CLEAN[:-1], [2, 3, 4]),
    "padded": (CLEAN.replace(",", " , "), [2, 3, 4]),
    "capitals": (f"{HEADER.upper()}\n{ROWS}", [2, 3, 4]),
    "trailing separators": (CLEAN.replace("\n", ",\n"), [2, 3, 4]),
    "empty first column": ("".join(f",{line}\n" for line in CLEAN.splitlines()), [2, 3, 4]),
    "title": ("Run 5, May\n\n" + CLEAN, [4, 5, 6]),
    "details": ("Exported,2024-01-01,\nGain,5,\n,,\n" + CLEAN, [5, 6, 7]),
    "sep line": ("sep=;\n" + SEMICOLONS, [3, 4, 5]),
    "groups": ("Input,,Output\n" + CLEAN, [3, 4, 5]),
    "units": (f"{HEADER}\ndate,name,kN\n{ROWS}", [3, 4, 5]),
    "comments": (f"# made by a logger\n# {HEADER}\n# started\n{ROWS}", [4, 5, 6]),
    "empty rows": (CLEAN.replace("5\n", "5\n\n , ,\n") + "\n,,\n", [2, 5, 8]),
    "total": (CLEAN + "Total,,1214.25\n\nSource: synthetic\n", [2, 3, 4]),
    "cell of two lines": (f"{HEADER},remark\n" + ROWS.replace("\n", ',"a,\nb"\n'), [2, 4, 6]),
    "day first": (
        HEADER + "\n" + ROWS.replace("2020-01-03", "3/1/2020").replace("2020-02-14", "14.02.2020"),
        [2, 3, 4],
    ),
    "json lines": (pl.read_csv(CLEAN.encode()).write_ndjson().replace("\n", "\n\n"), [1, 3, 5]),
}


@pytest.mark.parametrize(("content", "lines"), SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_the_same_values(save, content, lines):
    assert contents(read(save(content)), VALUES)[:2] == (VALUES, lines)


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
@pytest.mark.parametrize("piped", [False, True])
def test_binary_formats_are_known_by_content(save, monkeypatch, write, piped):
    buffer = io.BytesIO()
    getattr(pl.read_csv(CLEAN.encode(), try_parse_dates=True), write)(buffer)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(buffer.getvalue())))
    table = read("-" if piped else save(buffer.getvalue(), "odd [name].dat"))
    assert contents(table)[0] == VALUES
    assert table.kinds() == {"day": "date", "région": "label", "load": "number"}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "870"], {"decimal": ","}, [1.234, 870]),
        (["1,234", "870"], {"decimal": "."}, [1234, 870]),
        (["1,234", "1,234,567", "1,23,456"], {}, [1234, 1234567, 123456]),
        (["1.234", "0.125"], {}, [1.234, 0.125]),
        (["1'234.5", "１２", "5-", "+.5e1", "-inf"], {}, [1234.5, 12, -5, 5, -np.inf]),
        (["TRUE", "false", "NA"], {}, [1, 0, NAN]),
        (["03/04/1970"], {"dates": "dmy"}, [92]),
        (["03/04/1970"], {"dates": "mdy"}, [62]),
        (["2/1/70", "1/13/70 6:00 PM"], {}, [31, 12.75]),
        (["2 Jan 1970", "02-jan-70", "January 2nd, 1970", "1970/1/2"], {}, [1, 1, 1, 1]),
        (["1970-01-02T07:00:00+01:00", "1970-01-01 12:00:00.0Z"], {}, [1.25, 0.5]),
        (["06:00", "18:00:00"], {}, [0.25, 0.75]),
        (["1.2.10", "1.3.1", "#N/A", "n/a"], {}, ["1.2.10", "1.3.1", None, "n/a"]),
    ],
)
def test_spellings(save, cells, options, expected):
    path = save("n;v\n" + "".join(f"1;{cell}\n" for cell in cells))
    assert_equal(contents(read(path, **options))[0]["v"], expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,v\n1,870\n2,"1,234"\n', r'"1,234" on line 3.*decimal=","'),
        ("x;v\n1;870\n2;1.234\n", r'"1.234" on line 3.*ambiguous'),
        ("x\tv\n1\t500\n2\t1.000\n", r'"1.000" on line 3.*ambiguous'),
        ("x,v\n1,03/04/2020\n", r'"03/04/2020" on line 2.*dates="dmy"'),
        ("x,v\n1,13/04/2020\n2,14/04/2020\n3,04/15/2020\n", "line 4.*another order"),
        ("x;v\n1;1,5\n2;2,5\n3;3.5\n", "line 4.*another decimal mark"),
        ("x,v\n1,2\n\n2,oops\n3,4\n", 'line 4 .* "oops"'),
        ("g,v\na,oops\nb,2\nc,4\n", 'line 2 .* "oops"'),
        ("x,v\n1,12%\n2,13\n3,14\n", 'line 2 .* "12%"'),
        ("x,v\n1,12%\n2,13%\n3,0.14\n", 'line 4 .* "0.14".*other cells have "%"'),
        ("x,v\n1,10 mg/L\n2,20 mg/L\n", 'line 2 .* "10 mg/L".*number alone'),
        ("x,v\n1,2.1±0.1\n2,4 +/- 0.2 mV\n", 'line 2 .* "2.1±0.1".*number alone'),
        ("x,v\n1,10°C\n2,20°C\n", 'line 2 .* "10°C"'),
        ("x,v\n1,Jan-24\n2,Feb-24\n", 'line 2 .* "Jan-24".*dates in full'),
        ("x,v\n1,1. März 2024\n2,2. März 2024\n", "line 2 .*dates in full"),
        ("x,v\n1,2024-03-01 10:00 CET\n2,2024-03-02 10:00 CET\n", "line 2 .*dates in full"),
        ("x,v\n1,5 kg\n2,6 kg\n", 'line 2 .* "5 kg"'),
        ("x,v\n1,1_000\n2,3\n", '"1_000"'),
        ("x,v\n1,2020-02-30\n2,2020-03-01\n", '"2020-02-30"'),
        ("x,v\n1,2\n2,1,234\n3,4\n", "Line 3 .* has 3 cells"),
        ("x,v\n1,5,2,5\n3,5,4,5\n", "2 names on line 1, but 4 cells"),
        ("x v w\n1 2 3\n4 5\n6 7 8\n", "Line 3 .* has 2 cells"),
        ("x,v,w\n1,2,3\n4,5,6\n7,8", "truncated"),
        ('x,v\n1,2\n3,"4\n5,6\n', "quote on line 3"),
        ("0,1\n0.5,2.5\n1.5,3.5\n", "names or values.*header=1"),
        ("v,v\n1,2\n", '2 columns are named "v"'),
        ("", "is empty"),
        ('{"v": 1}\n{"v": 2', "Line 2 .* not one JSON object"),
        ('[{"v": 1}]', "JSON array"),
        (b"x,v\n\x81\x8d,1\n", "encoding="),
        (gzip.compress(b"x,v\n1,2\n" * 99, mtime=0)[:-9], "truncated"),
        (b"PAR1 and no more", "truncated"),
        (b"PK\x03\x04 and no more", "no workbook"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(save, content, message):
    with pytest.raises(DataError, match=message):
        contents(read(save(content)), ["v"])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,2.5\n3,4\n", {}, {"column1": [1, 3], "column2": [2.5, 4]}),
        ("1,2.5\n3,4\n", {"header": 1}, {"1": [3], "2.5": [4]}),
        ("0,1\n3,4\n", {"header": 0}, {"column1": [0, 3], "column2": [1, 4]}),
        ("g,2019,2020\na,1,2\nb,3,4\n", {}, {"g": ["a", "b"], "2019": [1, 3], "2020": [2, 4]}),
        ("Operator,A\nx,y\n1,2\n", {}, {"x": [1], "y": [2]}),
        ("x,y\n(mm),(kg)\n1,2\n", {}, {"x": [1], "y": [2]}),
        ("# x y\n1 2\n3 4\n", {}, {"x": [1, 3], "y": [2, 4]}),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n', {}, {"column1": [1, 2], "x": [5, 7], "y": [6, 8]}),
        ("x\n1,5\n2,5\n", {}, {"x": [1.5, 2.5]}),
        ("x,y\n,5\n,6\n", {}, {"x": [NAN, NAN], "y": [5, 6]}),
        ("sales area\nNorth Asia\nSouth Asia\n", {}, {"sales area": ["North Asia", "South Asia"]}),
        ("g\tt\na\t1970-01-01 06:00\nb\t1970-01-01 12:00\n", {}, {"g": ["a", "b"], "t": [0.25, 0.5]}),
        ('size,y\n5" pipe,1\n6" pipe,2\n', {}, {"size": ['5" pipe', '6" pipe'], "y": [1, 2]}),
        ("g,y\ngood,1\naverage,2\n", {}, {"g": ["good", "average"], "y": [1, 2]}),
        ("g,y\nTotal,1\na,1\nTotal,2\n", {}, {"g": ["Total", "a", "Total"], "y": [1, 1, 2]}),
        ("g,y\nND,1\nSD,2\n", {}, {"g": ["ND", "SD"], "y": [1, 2]}),
        ("x,y\n1,2\n2,3\n3,4\n\nMean,3\nStd. dev,1\n", {}, {"x": [1, 2, 3], "y": [2, 3, 4]}),
        ("Gain,5\n\ng,y\na,1\nb,2\n", {}, {"g": ["a", "b"], "y": [1, 2]}),
        ("x,y\n", {}, {"x": [], "y": []}),
        ("x:y\n1:2\n", {"separator": ":"}, {"x": [1], "y": [2]}),
        ("g,y\nРоза,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"g": ["Роза"], "y": [1]}),
    ],
)
def test_layouts(save, content, options, expected):
    assert_equal(contents(read(save(content), **options))[0], expected)


def test_missing_markers_are_reported_by_line(save):
    columns, _, notes = contents(read(save("Title\nx,g\n1,EU\n#DIV/0!,NA\nn/a,eu\n,EU\nn/a,EU\n2,EU\n")))
    assert_equal(columns["x"], [1, NAN, NAN, NAN, NAN, 2])
    assert '"#DIV/0!" in column "x" is taken as a missing value: line 4.' in notes
    assert '"n/a" in column "x" is taken as a missing value: lines 5, 7.' in notes
    assert '"EU", "eu"' in notes


def test_serial_dates_are_numbers_with_a_note(save):
    columns, _, notes = contents(read(save("Date,salary\n43833,43833\n43875,43875\n")))
    assert columns["Date"] == [43833, 43875]
    assert '"Date" is read as plain numbers' in notes
    assert "salary" not in notes


def test_categories_are_spelt_as_in_a_frame(save):
    path = save("a;b;c;d\n1,0;01;true;1\n2,5;02;FALSE;2\nNA;10;true;x\n")
    columns = contents(read(path), labels=list("abcd"))[0]
    assert list(columns.values()) == [
        ["1", "2.5", None],
        ["01", "02", "10"],
        ["True", "False", "True"],
        ["1", "2", "x"],
    ]


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("count", [50, 5000])
def test_decimal_text_is_correctly_rounded(save, decimal, count):
    random = np.random.default_rng(1)
    texts = [f"{a}.{b}e{c}" for a, b, c in random.integers([0, 0, -320], [99, 10**18, 300], (count, 3))]
    texts[7] = "9007199254740993.000000000000000000001"
    path = save("n;v\n" + "".join(f"1;{text}\n" for text in texts).replace(".", decimal))
    assert contents(read(path))[0]["v"] == [float(Fraction(text)) for text in texts]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Run 5"],
        [],
        ["when", "x", "g"],
        [dt.date(1970, 1, 2), 1 / 3, "NA"],
        [],
        [dt.datetime(1970, 1, 1, 6), 1.25e-12, "01"],
        [dt.date(1970, 1, 4), "#DIV/0!", "b"],
        [dt.date(1970, 1, 5), "n/a", "b"],
    ]
    for number, row in enumerate(rows, 2):
        for column, value in enumerate(row, 2):
            book.active.cell(number, column, value)
    book.create_sheet("Empty")
    book.save(path := tmp_path / "data.xlsx")
    expected = {"when": [1, 0.25, 3, 4], "x": [1 / 3, 1.25e-12, NAN, NAN], "g": ["NA", "01", "b", "b"]}
    assert_equal(contents(read(path))[:2], (expected, [5, 7, 8, 9]))
    book["Empty"].append(["z"])
    book["Empty"].append([1.234])
    book.save(path)
    with pytest.raises(DataError, match=r'"Sheet", "Empty".*sheet='):
        _ = read(path).names
    with pytest.raises(DataError, match='Did you mean "Empty"'):
        read(path, sheet="Emty")
    assert contents(read(path, sheet="empty"))[0] == contents(read(path, sheet=2))[0] == {"z": [1.234]}


@pytest.mark.parametrize(
    "options",
    [
        {"sheet": "a"},
        {"decimal": "x"},
        {"dates": "dym"},
        {"separator": "ab"},
        {"encoding": "hex"},
        {"header": -1},
    ],
)
def test_options_that_cannot_apply_are_refused(save, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        read(save(CLEAN), **options)


def test_paths(save, tmp_path):
    save("x,y\n1,2\n", "part1.csv")
    save("Y;X\n4,5;3\n", "part2.csv")
    assert contents(read(tmp_path / "part*.csv"))[0] == {"x": [1, 3], "y": [2, 4.5]}
    with pytest.raises(DataError, match=r'Did you mean "part1.csv"'):
        read(tmp_path / "prt1.csv")
    with pytest.raises(DataError, match="no Parquet files"):
        read(tmp_path)


def test_batches_keep_every_row_and_cell(save):
    table = read(save("Run 5\nid;x\n007;1,50\n;\n008;n/a\n\nTotal;1,5\n"))
    (batch,) = table.batches(["x"])
    assert batch.cells.rows() == [("007", "1,50"), (None, None), ("008", "n/a"), ("Total", "1,5")]
    assert_array_equal(batch.chunk.columns["x"], [1.5, NAN, NAN, NAN])
    assert batch.chunk.lines().tolist() == [3, 4, 5, 7]
    assert table.dialect == (";", ",")
    assert "line 5" in " ".join(table.notes())


def test_a_small_file_from_a_pipe_needs_no_polars():
    code = "import sys, phifit; print(phifit.read('-').select(['load']).size, 'polars' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], input=CLEAN.encode(), capture_output=True, check=True)
    assert run.stdout.split() == [b"3", b"False"]


NUMBERS = '1|-2.5|1e3|| | 4 |NA|nan|inf|+.5|5.|1,5|1.234|"7"|""|x|1e|0x10|1_0|1 2|-'.split("|")  # noqa: SIM905
LABELS = ["a", "NA", "", " b ", '"c;d,e"', '"f\ng"', '"h""i"', '5"', ' "j"', '"k"l', "# m", "#N/A", "é"]
DATES = [
    "2020-01-02",
    "2020-01-02T03:04:05.5Z",
    "2020-01-02 03:04",
    "2020-02-30",
    "2020-01-02 24:00",
    "2020-1-2",
    "",
    "13/01/2020",
]
ROWS_OF_CELLS = st.tuples(*map(st.sampled_from, (LABELS, NUMBERS, DATES, NUMBERS))).map(list) | st.lists(
    st.sampled_from(NUMBERS), max_size=6
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(ROWS_OF_CELLS, min_size=1, max_size=2),
    st.sampled_from(",; \t"),
    st.sampled_from(["2.5", "2", '"2,5"']),
    st.sets(st.sampled_from("gxty"), min_size=1),
)
def test_polars_and_python_split_a_block_alike(tmp_path_factory, odd, separator, usual, names):
    regular = [["a", usual, "2020-01-01", usual]] * 12
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(
        "".join(separator.join(row) + "\n" for row in [list("gxty"), *regular, *odd, *regular]).encode()
    )
    outcomes = []
    for works in True, False:
        with pytest.MonkeyPatch.context() as patch:
            for module, name, value in (
                (file, "polars_works", lambda works=works: works),
                (file, "HEAD_LINES", 8),
                (file, "HEAD_BYTES", 200),
                (blocks, "TAIL_BYTES", 50),
            ):
                patch.setattr(module, name, value)
            try:
                outcomes.append(repr(contents(read(path), sorted(names))))
            except DataError as error:
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("row", ["a,1.5,2", '"a,\n""b""",NA,', "a;1,5;2", "a 1.5 2"])
def test_regular_blocks_go_to_polars(save, monkeypatch, row):
    monkeypatch.setattr(file, "POLARS_FILE_BYTES", 0)
    header = "g,x,y".replace(",", row[1] if row[1] in "; " else ",")
    text = file.TextFile(read(save(f"{header}\n" + f"{row}\n" * 9000))._files[0].origin, file.ReadOptions())
    assert isinstance(text.grid(next(text.blocks()), {0: None, 1: "point"}, file.ReadNotes()), bulk.FrameGrid)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([*',,;\t \n\n\n\r"#{}\0', "1", "2.5", "x", "Total", "NA", "1/2/2020", "é"]),
        max_size=25,
    )
)
def test_any_text_gives_columns_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        columns, lines, _ = contents(table := read(path))
        assert all(len(values) == len(lines) for values in columns.values())
        assert all(batch.cells.height == batch.chunk.size for batch in table.batches(table.names))
    except PhifitError as error:
        assert str(error).endswith((".", "?"))


SPELLINGS = {
    "2020-02": 18293, "2020/02": 18293, "02/2020": 18293, "Feb 2020": 18293, "February-2020": 18293,
    "14FEB2020": 18306, "14feb2020:06:00:00": 18306.25, "20200214T060000Z": 18306.25, "20200214": 18306,
    "Fri Feb 14 06:00:00 2020": 18306.25, "120:00:00": 5, "1 day, 6:00:00": 1.25, "22:30.0": 22.5 / 1440,
    "-6:00:00": -0.25, "-123456:00:00.0": -5144,
    "12.3%": 0.123, "7,5 %": 0.075, "-$1,200.50": -1200.5, "($3.00)": -3, "1.200,5 €": 1200.5, "1.5D+02": 150,
}  # fmt: skip


@pytest.mark.parametrize("text", SPELLINGS)
def test_formatted_cells_are_values_and_never_categories(save, text):
    columns, _, _ = contents(read(save(f"x\tdate\n1\t{text}\n2\tn/a\n3\t{text}\n")))
    assert_equal(columns["date"], [SPELLINGS[text], NAN, SPELLINGS[text]])


def test_eight_digits_are_a_date_only_by_name_or_option(save):
    path = save("serial,y\n20200214,1\n20200215,2\n")
    assert contents(read(path))[0]["serial"] == [20200214, 20200215]
    assert contents(read(path, dates="ymd"))[0]["serial"] == [18306, 18307]


def test_a_clock_that_passes_midnight_is_noted(save):
    assert "add their dates: line 4" in contents(read(save("t,y\n22:00,1\n23:00,2\n00:00,3\n")))[2]


AROUND_THE_TABLE = {
    "statistics": "id,x,y\na,1,5\nb,2,6\nc,4,8\n,,\nMin,1,5\nMax,4,8\nCV%,65,24\n",
    "bare sums": "x,y\n1,5\n2,6\n4,8\n\n7,19\n",
    "subtotals": "id,x,y\na,1,5\na,2,6\na Total,3,11\nb,4,8\nb Total,4,8\nGrand Total,7,19\n",
    "padded footnote": "x,y\n1,5\n2,6\n4,8\n,\nUnchecked,\nExported,2024-01-31\n",
    "wide details": "Operator,Ann,,Date,2024-01-31\n,,,,\nx,y,,,\n1,5,,,\n2,6,,,\n4,8,,,\n",
    "details like rows": "Logger\t\nSamples\t3\nEnd\t\t\nx\ty\tComment\n1\t5\n2\t6\n4\t8\n",
    "units in words": "x,y\nSecond,Volt\n1,5\n2,6\n4,8\n",
    "a label that ends in Total": "id,x,y\nIron,1,5\nProtein Total,2,6\nZinc,4,8\n",
    "a last row after a gap": "id,x,y\na,1,5\nb,2,6\n\nc,4,8\n",
}


@pytest.mark.parametrize("name", AROUND_THE_TABLE)
def test_only_the_readings_are_data(save, name):
    assert contents(read(save(AROUND_THE_TABLE[name])), ["x", "y"])[0] == {"x": [1, 2, 4], "y": [5, 6, 8]}


def test_a_unit_stays_with_its_name_between_spaces(save):
    assert read(save("Load (N)   Signal [mV]\n1  2\n3  4\n")).names == ("Load (N)", "Signal [mV]")


def test_long_durations_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in ("t", "day"), *((dt.timedelta(hours=h), dt.date(1900 + h, 1, 9)) for h in (0, 6, 60)):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = read(tmp_path / "a.xlsx")
    assert contents(table)[0]["t"] == [0, 0.25, 2.5] and table.kinds()["day"] == "date"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_first_accent_may_come_late(save, encoding):
    rows = "1,plain text\n" * 200_000
    path = save(f"x,g\n{rows}2,Zürich\n{rows}3,Genève\n".encode(encoding))
    columns, _, notes = contents(read(path))
    assert columns["g"][200_000::200_001] == ["Zürich", "Genève"]
    assert ("Windows-1252" in notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["µm", "°C", "é", "Zürich", "€", "m²"])
def test_a_single_accent_in_a_small_table(save, encoding, word):
    for separator in ",;\t":
        text = f"x,{word}\r\n1,0.335\r\n2,0.355\r\n".replace(",", separator)
        assert read(save(text.encode(encoding))).names == ("x", word)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_the_only_accent_may_lie_across_two_blocks(save, monkeypatch, encoding):
    rows = "1,plain text\r\n" * 4000
    path = save(f"x,g\r\n{rows}2,Zürich\r\n{rows}".encode(encoding))
    for size in range(len(rows) + 2, len(rows) + 12):
        monkeypatch.setattr(blocks, "FIRST_BYTES", size)
        columns, lines, _ = contents(read(path))
        assert columns["g"][4000] == "Zürich" and lines == list(range(2, 8003))


@pytest.mark.parametrize(("name", "encoding"), [("y", "ascii"), ("é", "cp1252"), ("é", "utf-8")])
def test_a_file_may_end_in_control_z(save, name, encoding):
    path = save(f"x,{name}\r\n1,2\r\n3,4\r\n\x1a".encode(encoding))
    assert contents(read(path))[0] == {"x": [1, 3], name: [2, 4]}


@pytest.mark.parametrize("label", ["x^2", "xڜ", "x\x01"])
def test_rows_that_start_like_compressed_data(save, label):
    label += "a" * 100
    source = read(save("g,y\n" + f"{label},1\n" * 12_000)).select(["g", "y"])
    assert source.size == 12_000 and source.preview().columns["g"].levels == (label,)


def test_identifiers_are_refused_unless_wanted_as_labels(save):
    table = read(save("id,y\n" + "".join(f"u{row},1\n" for row in range(20_000))))
    with pytest.raises(DataError, match="identifier"):
        table.select(["id"])
    assert table.select(["id"], labels=["id"]).size == 20_000


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_dot_leaves_out_the_unnamed_row_labels_of_r_and_pandas(suffix, tmp_path):
    frame, path = pl.read_csv(phifit.example("lecture")).to_pandas(), tmp_path / f"rows.{suffix}"
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path)
    assert phifit.fit("y ~ .", path).names == phifit.fit("y ~ . - column1", path).names == ("Intercept", "x")
    assert "column1" in phifit.fit("y ~ . + column1", path).names
    frame.rename(columns={"x": "column1"}).to_csv(path := tmp_path / "named.csv", index=False)
    assert phifit.fit("y ~ .", path).names == ("Intercept", "column1")
