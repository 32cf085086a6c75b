"""A column's type says how its text was spelt, and other text is read alike or refused."""

import pytest

from phifit.data.open import read
from phifit.data.source import ColumnType
from phifit.errors import DataError

COMMA, POINT = ColumnType("number", decimal=","), ColumnType("number", decimal=".")
DAY_FIRST = ColumnType("date", dates="dmy")


@pytest.fixture
def column(tmp_path):
    def column(*texts, expected=None, labels=(), **options):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.csv").write_text(text, encoding="utf-8")
        table = read(tmp_path / "*.csv", **options).expecting({"v": expected} if expected else {})
        source = table.select(["v"], labels=labels)
        values = source.preview().columns["v"]
        return list(values.levels if labels else values), source.types["v"]

    return column


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v;s\n750;2,251\n1.000;3,001\n1.250;3,749\n", COMMA),
        ("v;s\n750;0,5\n", COMMA),
        ("v,s\n750,2\n", ColumnType("number")),
        ("v;s\n7.5%;0,5\n", POINT._replace(percent=True)),
        ("v,s\n7.5%,2\n", POINT._replace(percent=True)),
        ("v;s\n" + "1;2\n" * 9000 + "1,5;2\n", COMMA),
        ("v,s\n" + ",2\n" * 9000 + "1%,2\n", ColumnType("number", percent=True)),
        ("v,s\n01/02/2020,1\n13/02/2020,1\n", DAY_FIRST),
        ("v,s\n2020-02-01 10:00,1\n", ColumnType("date")),
        ("v,s\n2020-02-01 10:00+01:00,1\n2020-02-01T10:00Z,1\n", ColumnType("date", zoned=True)),
        ("v,s\n10:30:00,1\n", ColumnType("duration")),
        ("v,s\ntrue,1\n", ColumnType("number", boolean=True)),
        ('{"v": 1.5}\n', ColumnType("number")),
    ],
    ids=range(13),
)
def test_the_type_holds_what_the_file_settled(column, text, expected):
    assert column(text)[1] == expected


@pytest.mark.parametrize(
    ("text", "expected", "options", "values"),
    [
        ("v\n1.250\n", COMMA, {}, [1250]),
        ("v\n750\n1.250\n", COMMA, {}, [750, 1250]),
        ("v\n1,250\n", COMMA, {}, [1.25]),
        ("v\n1.250\n", POINT, {}, [1.25]),
        ("v\n1.250\n0.5\n", COMMA, {}, [1.25, 0.5]),
        ("v,s\n1.250,2\n", COMMA, {}, [1.25]),
        ("v\n1.250\n", COMMA, {"decimal": "."}, [1.25]),
        ('{"v": 1.125}\n', COMMA, {}, [1.125]),
        ("v\n02/01/1970\n", DAY_FIRST, {}, [1]),
        ("v\n02/01/1970\n01/13/1970\n", DAY_FIRST, {}, [31, 12]),
        ("v\n19700103\n", ColumnType("date"), {}, [2]),
    ],
)
def test_the_fit_settles_only_what_a_new_file_leaves_open(column, text, expected, options, values):
    assert column(text, expected=expected, **options)[0] == values


def test_categories_that_are_numbers_follow_the_decimal_mark(column):
    levels, kind = column("v;s\n1;0,5\n1.000;1,5\n", labels=["v"])
    assert levels == ["1", "1000"]
    assert column("v\n1.000\n", labels=["v"], expected=kind)[0] == ["1000"]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["v\n1.250\n", "v\n2,5\n"], [1250, 2.5]),
        (["v\n02/01/1970\n", "v\n13/01/1970\n"], [1, 12]),
        (["v\n1.5\n", "v\n2,5\n"], [1.5, 2.5]),
    ],
)
def test_files_of_one_pattern_settle_each_other(column, texts, values):
    assert column(*texts)[0] == values


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["v\n1%\n", "v\n2\n"], "numbers in .*1.csv, but percentages"),
        (["v\n1\n", "v\n2%\n"], "numbers in .*0.csv, but percentages"),
        (["v\n$1\n", "v\n€2\n"], r"amounts in € in .*, but amounts in \$ elsewhere"),
        (["v\n2020-01-01T10:00Z\n", "v\n2020-01-01T10:00\n"], "without a time zone in .*1.csv"),
        (["v\n2020-01-01T10:00Z\n2020-01-01T10:00\n"], "line 3.*zone"),
        (["v,s\n" + "2020-01-01T10:00,1\n" * 70_000 + "2020-01-01T10:00Z,1\n" * 70_000], "line 70002.*zone"),
        (["v\n02/01/1970\n", "v\n13/01/1970\n", "v\n01/13/1970\n"], "ambiguous"),
        (["v,s\n1.5,2\n", "v;s\n1,250;2\n"], "ambiguous"),
    ],
    ids=range(8),
)
def test_values_that_mean_different_things_are_refused(column, texts, message):
    with pytest.raises(DataError, match=message):
        column(*texts)


@pytest.mark.parametrize(
    "form",
    ["{}k", "1/{}", "${}.2M", "R$ {}00", "{}.5*", "{}*", '="{}"', "{}kg", "{}h", "{}0x", "{} weeks", "₹{}",
     "{}.1(3)", "{}x10^3", "{} 1/2", "{}M", "{}0A", "{}00 kr", "<{}", "'{}", "{}½"],
)  # fmt: skip
def test_numbers_in_disguise_are_never_categories(column, form):
    text = "v\ts\n" + "".join(f"{form.format(number)}\t1\n" for number in (2, 3, 4, 2))
    with pytest.raises(DataError, match=r"line 2 .*number alone"):
        column(text)
    assert len(column(text, labels=["v"])[0]) == 3


@pytest.mark.parametrize("form", ["{}h", "{}Q", "{}*", "{} weeks"])
def test_a_few_numbers_with_letters_that_repeat_are_categories(column, form):
    def text(numbers):
        return "v,s\n" + "".join(f"{form.format(number)},1\n" for number in numbers) * 3

    assert column(text([2, 4, 8]))[1].kind == "label"
    with pytest.raises(DataError, match="number alone"):
        column(text(range(20, 60)))


@pytest.mark.parametrize(
    "labels",
    ["1st 2nd 3rd", "4th 5th 6th", "1B 2B 3B", "A1 A2 A3", "1a 1b 2a", "18-24 25-64 65+", "2020Q1 2020Q2",
     "2020/21 2021/22", "2WD 4WD", "2D 3D", "#1 #2 #3"],
)  # fmt: skip
def test_labels_with_digits_stay_labels(column, labels):
    _, kind = column("v,s\n" + "".join(f"{label},1\n" for label in labels.split()))
    assert kind.kind == "label"
