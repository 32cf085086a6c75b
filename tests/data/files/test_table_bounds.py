"""Where a table in a text file begins and ends, and which rows in it are not data."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from phifit.data.files import table as files
from phifit.data.files.text import blocks, file
from phifit.data.open import read
from phifit.errors import DataError

X, Y = [1, 2, 4], [5, 6, 8]
ROWS = "1 5\n2 6\n4 8\n"
CSV = ROWS.replace(" ", ",")


@pytest.fixture
def columns(tmp_path):
    def columns(text, names=("x", "y"), **options):
        (tmp_path / "data.txt").write_text(text, encoding="utf-8")
        source = read(tmp_path / "data.txt", **options).select(names)
        values = [source.sweep(lambda chunk, name=name: chunk.columns[name].tolist()) for name in names]
        return *values, " ".join(source.notes())

    return columns


@pytest.fixture(params=[12, 3000, "streamed"])
def size(request, monkeypatch):
    if request.param != "streamed":
        return request.param
    monkeypatch.setattr(files, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(file, "POLARS_FILE_BYTES", 0)
    return 12_000


def line(size):
    x = np.arange(size) % 97
    return x.tolist(), (5 + 2 * x).tolist()


def written(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


LAYOUTS = {
    "prose above a comment with names": f"# Measured today\n# by the night shift\n# x y\n{ROWS}",
    "no space after the mark": "#x\ty\n" + ROWS.replace(" ", "\t"),
    "names and units in comments": f"#x y\n#m m/s\n{ROWS}",
    "a rule below the names": f"# x y\n# -------\n{ROWS}",
    "a table with a rule": f"x y\n--- ---\n{ROWS}",
    "percent comments": f"% Model: beam\n% x y\n{ROWS}",
    "a caption before the names": f"Data: 1 Response (y)\n  3 Observations\n\nData:  x  y\n{ROWS}",
    "prose of as many words": f"Night shift\nx y\n{ROWS}",
    "a currency as the unit": f"x,y\n,$\n{CSV}",
    "more names than values": "Separator\tTab\nSamples\t3\t3\nx\ty\tz\tComment\n"
    + ROWS.replace(" ", "\t").replace("\n", "\t0\n"),
    "commas between the names alone": f"% x, y\n\n{ROWS}",
    "settings with names": f"Setting,Value\nGain,5\nRate,100\nDelay,2\n\nx,y\n{CSV}",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_names_are_found(columns, name):
    assert columns(LAYOUTS[name])[:2] == (X, Y)


@pytest.mark.parametrize("rows", [ROWS, CSV.replace("5", "5.0").replace("6", "6.0")])
def test_prose_away_from_the_rows_names_nothing(columns, rows):
    text = f"# Smith, Jones\n# These are the readings of the night\n{rows}"
    assert columns(text, ["column1", "column2"])[:2] == (X, Y)


def test_rows_without_names_below_settings(columns):
    assert columns(f"UNITS,nm\nPOINTS,3\nDATA\n{CSV}", ["column1", "column2"], header=0, separator=",")[
        :2
    ] == (X, Y)


@pytest.mark.parametrize("marker", ["***", "*******", "..", ":", "---"])
def test_a_run_of_marks_is_a_missing_value(columns, marker):
    assert_equal(columns(f"x,y\n1,{marker}\n2,6\n4,8\n")[1], [np.nan, 6, 8])


@pytest.mark.parametrize("last", ["5 9", "5 900", "5;9", "5.5 9.5", "5,9"])
def test_a_last_row_with_another_separator_is_refused(columns, last):
    with pytest.raises(DataError, match=r"Line 5 .*Separate"):
        columns("x\ty\n1\t5\n2\t6\n4\t8.5\n" + last + "\n")


@pytest.mark.parametrize(
    "second", ["x,y\n7,1\n8,2\n", "Run 2\nx,y\nmm,kg\n7,1\n8,2\n", "x,y,z\n7,1,0\n8,2,0\n"]
)
def test_a_second_table_is_chosen_by_its_line(columns, size, second):
    x, y = line(size)
    text, names = f"x,y\n{written(x, y)}\n\n{second}", size + 4 + second.startswith("Run")
    with pytest.raises(DataError, match=rf"second table.*header=1\b.* {names} for the second"):
        columns(text)
    assert columns(text, header=1)[:2] == (x, y)
    assert columns(text, header=names)[:2] == ([7, 8], [1, 2])
    assert columns(text + second[-6:] * 9000, header=1)[:2] == (x, y)


@pytest.mark.parametrize(
    "footer",
    [
        "{x},{y}\n",
        "\n{x},{y}\n",
        "{x},{y}\n{mx:.2f},{my:.2f}\n",
        "Total,{y}\n",
        "{mx:.2f},{my:.2f}\n{x},{y}\n",
        "{mx:.2f},{y}\n",
        "Total signal,{y}\n",
        "{x},{y}\nSource: none\n",
    ],
)
def test_sums_and_means_at_the_end_are_left_out(columns, size, footer):
    x, y = line(size)
    footer = footer.format(x=sum(x), y=sum(y), mx=np.mean(x), my=np.mean(y))
    *values, notes = columns(f"x,y\n{written(x, y)}{footer}")
    assert values == [x, y]
    assert str(size + 2 + footer.startswith("\n")) in notes


@pytest.mark.parametrize("caption", ["{} Total", "Total {}", "Subtotal", "Total", "{} Razem", ""])
def test_subtotals_are_left_out_wherever_they_start(columns, size, caption):
    x, y = line(size)
    text = "g,x,y\n"
    for group, rows in ("A", slice(size // 2)), ("B", slice(size // 2, size)):
        text += written([group] * (size // 2), x[rows], y[rows])
        text += f"{caption.format(group)},{sum(x[rows])},{sum(y[rows])}\n"
    *values, notes = columns(f"{text},{sum(x)},{sum(y)}\n")
    assert values == [x, y]
    assert str(size // 2 + 2) in notes


def test_the_subtotal_of_a_short_group_far_into_a_file(columns, size):
    x, y = line(size)
    rows = written("A" * size, x, y)
    assert columns(f"g,x,y\n{rows}B,1,7\nB Total,1,7\n{rows}")[:2] == ([*x, 1, *x], [*y, 7, *y])


def test_a_total_on_top_is_never_data(columns):
    x, y = line(12)
    assert columns(f"x,y\n{sum(x)},{sum(y)}\n{written(x, y)}")[:2] == (x, y)
    x, y = line(3000)
    with pytest.raises(DataError, match=r"Line 2 .*sum of the other rows"):
        columns(f"x,y\n{sum(x)},{sum(y)}\n{written(x, y)}")


@pytest.mark.parametrize(
    "x", [[0, 1, 2, 3], [30, 20, 10], [1, 1, 2, 4], [1, *2 ** np.arange(14)], [-2, -1, 1, 2, 0]]
)
def test_rows_that_add_up_by_design_are_data(columns, x):
    y = [2.5 * value for value in x]
    assert columns(f"x,y\n{written(x, y)}") == (x, y, "")


def test_rows_that_add_up_by_chance_are_data(columns):
    random = np.random.default_rng(0)
    for draw in random.poisson, random.standard_t, random.pareto:
        for size in [8, 15, 40, 2000] * 10:
            x, y = draw(1, (2, size)).round(1).tolist()
            assert columns(f"x,y\n{written(x, y)}") == (x, y, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"x,y\n{written(*line(12))}66,192\n5.5,16\n3.6,7.2\n", "Line 16 .*follows a total"),
        ("y\tx\nOslo\t1\nRome\t2\nNew York 4\n", "Line 4 .*Separate"),
        ("y,x\na,1\nb,2\n\ny,x,z\nc,4,0\nd,5,0\ne,6,0\n", "Line 5 .*second table"),
        (f"x,y\n{CSV}7,19\n", "Line 5 .*sum of the other rows"),
        ("g,x,y\nBP,1,5\nShell,2,6\nTotal,2.5,4\n", 'Line 4 .*"Total"'),
    ],
)
def test_a_row_that_may_be_a_total_or_data_is_refused(columns, text, message):
    with pytest.raises(DataError, match=message):
        columns(text)


def test_a_name_that_is_also_a_statistic_is_data(columns):
    assert columns("g,x,y\nAnn,1,5\nBo,2,6\n\nMax,4,8\n") == (X, Y, "")


@pytest.mark.parametrize(
    "labels",
    [("Iron", "Iron Total", "Zinc"), ("Open", "Subtotal resection", "Open"), ("Area", "Area mean", "Size")],
)
def test_a_label_that_only_sounds_like_a_subtotal_is_data(columns, labels):
    assert columns(f"id,g,x,y\n{written([7] * 3, labels, X, Y)}") == (X, Y, "")


def test_subtotals_of_groups_that_are_named_once(columns):
    assert columns("g,x,y\nA,1,5\n,2,6\nA Total,3,11\nB,4,8\nB Total,4,8\n")[:2] == (X, Y)


def test_subtotals_of_many_short_groups(columns, size):
    x, y = line(size)
    groups = [f"G{at},{x[at]},{y[at]}\nG{at} Total,{x[at]},{y[at]}\n" for at in range(size)]
    assert columns("g,x,y\n" + "".join(groups))[:2] == (x, y)
