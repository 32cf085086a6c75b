"""A total is never fitted, and a row of data is never left out on a coincidence."""

import numpy as np
import pytest

from phifit.data.files.text import blocks
from phifit.data.open import read
from phifit.errors import DataError

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(1, 50, 30).round(1)
Y = (5 + 2 * X + RANDOM.normal(size=30)).round(1)
NUMBERS = {
    "sums": lambda x, y: (x.sum(), y.sum()),
    "a rate": lambda x, y: (x.sum(), np.average(y, weights=x)),
    "a hidden term": lambda x, y: (x.sum(), y.sum() + 40),
    "rates": lambda x, y: (np.average(x, weights=y), np.average(y, weights=x)),
}


@pytest.fixture
def x_of(tmp_path):
    def x_of(text, names=("x", "y")):
        (tmp_path / "data.csv").write_text(f"g,x,y\n{text}")
        return read(tmp_path / "data.csv").select(names).sweep(lambda chunk: chunk.columns["x"].tolist())

    return x_of


def rows(labels, x=X, y=Y):
    return "".join(f"{g},{a},{b}\n" for g, a, b in zip(labels, x, y, strict=False))


def total(caption, numbers, part=slice(None)):
    return "{},{:.1f},{:.1f}\n".format(caption, *NUMBERS[numbers](X[part], Y[part]))


def grouped(caption, numbers, names="ABC", above=False):
    text = ""
    for at, name in enumerate(names):
        part = slice(10 * at, 10 * at + 10)
        group = rows([name] * 10, X[part], Y[part]), total(caption.format(name), numbers, part)
        text += "".join(group[::-1] if above else group)
    return text


NAMED = rows(f"r{at}" for at in range(30))


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("caption", ["Total", "TOTAL:", "Grand Total", "Summe"])
def test_a_captioned_row_at_either_end_is_left_out(x_of, caption, numbers):
    line = total(caption, numbers)
    for text in line + NAMED, NAMED + line, f"{NAMED}{line}Source: none\n":
        assert x_of(text) == x_of(text, ["x", "y", "g"]) == X.tolist()
    assert x_of(total(caption, "rates") + NAMED * 40) == X.tolist() * 40


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("caption", ["{} Total", "Total {}", "Subtotal"])
def test_captioned_subtotals_are_left_out(x_of, caption, numbers):
    assert x_of(grouped(caption, numbers)) == X.tolist()


def test_a_total_above_footnotes_stays_in_a_batch_without_its_values(tmp_path):
    notes = "".join(f"\nNote {number}: none\n" for number in range(4))
    (tmp_path / "data.csv").write_text(f"g,x,y\n{NAMED}{total('Total', 'rates')}{notes}")
    (batch,) = read(tmp_path / "data.csv").batches(["x", "g"])
    assert batch.cells["g"][30] == "Total" and batch.chunk.columns["g"].codes[30] == -1
    assert np.isnan(batch.chunk.columns["x"]).tolist() == [False] * 30 + [True] * 5


def test_subtotals_above_their_groups_or_in_a_column_of_numbers(x_of):
    assert x_of(grouped("{} Total", "sums", above=True)) == X.tolist()
    assert x_of(grouped("{} Total", "rates", [2020, 2021, 2022]), ["g", "x"]) == X.tolist()


@pytest.mark.parametrize("names", [["x", "y"], ["x", "y", "g"]])
def test_total_alone_below_each_group(x_of, monkeypatch, names):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 9000)
    assert x_of(grouped("Total", "a rate") * 80, names) == X.tolist() * 80
    assert x_of(grouped("Total", "a rate") + total("Total", "a rate"), names) == X.tolist()
    assert x_of(grouped("Total", "sums").replace(f",{Y[3]}\n", ",\n"), names) == X.tolist()


@pytest.mark.parametrize(
    "text",
    [
        grouped("Total", "rates"),
        "BP,1,7\nEni,4,13\nTotal,2,9\n" + NAMED,
        NAMED + "Total,2,9\nEni,4,13\n",
        rows("abcdef", [1.2, 2.3, 3.1, 4.4, 11.1, 2.77], [7.4, 9.7, 11.1, 13.9, 42.2, 10.54]),
        NAMED.replace(f",{Y[3]}\n", ",\n") + total("", "sums"),
        NAMED + total("United States", "a rate"),
    ],
    ids=range(6),
)
def test_divided_evidence_is_refused(x_of, text):
    with pytest.raises(DataError) as caught:
        x_of(text)
    assert caught.value.code == "doubtful_total"


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([0, 5, 10, 15, 20, 25, 75], [0, 0.05, 0.11, 0.15, 0.2, 0.24, 0.75]),
        ([0, 1, 2, 3, 4, 5, 15, 20], [0, 0.1, 0.2, 0.3, 0.4, 0.5, 1.5, 2.1]),
        ([0, 1, 2, 3, 4, 10], [0.002, 0.101, 0.199, 0.302, 0.398, 1.002]),
    ],
)
def test_a_top_standard_that_is_the_sum_of_the_others_is_data(x_of, x, y):
    assert x_of(rows("abcdefgh", x, y)) == x


@pytest.mark.parametrize(
    "labels",
    [
        ["BP"] * 10 + ["Total"] * 10 + ["Eni"] * 10,
        ["good", "average", "poor"] * 10,
        [*["fair"] * 27, "good", "average", "poor"],
        ["Iron", "Iron Total", "Zinc"] * 10,
        ["Urea", "Total protein"] * 15,
    ],
)
def test_categories_that_sound_like_totals_are_data(x_of, labels):
    assert x_of(rows(labels)) == x_of(rows(labels), ["x", "y", "g"]) == X.tolist()
