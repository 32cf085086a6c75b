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
@pytest.mark.parametrize("caption", ["TOTAL:", "Grand Total", "Summe"])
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
    (tmp_path / "data.csv").write_text(f"g,x,y\n{NAMED}{total('Total', 'a rate')}{notes}")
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
        ([0, 5, 10, 15, 20, 25, 75], [0, 0.05, 0.11, 0.15, 0.2, 0.24, 0.77]),
        ([0, 1, 2, 3, 4, 5, 15, 20], [0, 0.1, 0.2, 0.3, 0.4, 0.5, 1.5, 2.1]),
        ([0, 1, 2, 3, 4, 10], [0.002, 0.101, 0.199, 0.302, 0.398, 1.007]),
        ([1, 2, 3], [2.13, 4.08, 6.21]),
        ([1, 3, 4, 7, 9], [2, 6, 8, 14, 18]),
        ([0, *(2**k for k in range(9))], [0, *(3 * 2**k for k in range(9))]),
    ],
)
def test_a_top_standard_is_data_if_its_signal_is_no_sum_or_it_continues_a_series(x_of, x, y):
    assert x_of(rows("abcdefghij", x, y)) == x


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


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1, 2, 3], [2, 4, 6]),
        ([10, 20, 30, 40], [25, 50, 75, 100]),
        ([0, 1, 2, 3, 4], [0.002, 0.101, 0.199, 0.302, 0.398]),
        ([0, 5, 10, 15, 20, 25], [0, 0.05, 0.11, 0.15, 0.2, 0.24]),
        ([1.5, 4], [3.1, 7.9]),
        ([1, 2], [5.13, 7.21]),
        ([-4, 1, 2], [-8.1, 2.2, 3.9]),
    ],
)
def test_a_bare_sum_of_few_proportional_rows_is_refused(x_of, x, y):
    body, sums = rows("abcdef", x, y), f",{sum(x):g},{sum(y):g}\n"
    texts = [body + sums, sums + body, f"{body}{sums},{np.mean(x):.4g},{np.mean(y):.4g}\n"]
    for text in texts + [f"{body},{np.mean(x):.4g},{np.mean(y):.4g}\n{sums}"] * (len(x) > 2):
        with pytest.raises(DataError, match=r"Line .* sum.*move it between"):
            x_of(text)
    first, rest = body.split("\n", 1)
    assert x_of(f"{first}\n{sums}{rest}") == [x[0], sum(x), *x[1:]]


PEERS = "Shell,380,42\nBP,240,28\nExxon,410,56\nEni,130,14\n"


@pytest.mark.parametrize("names", [["x", "y"], ["x", "y", "g"]])
@pytest.mark.parametrize(("x", "y"), [(100, 11), (260, 9), (260, -3), (450, 36)])
def test_a_company_named_total_is_kept_where_no_total_has_its_numbers(x_of, tmp_path, names, x, y):
    row, peers = f"Total,{x},{y}\n", [380, 240, 410, 130]
    assert x_of(row + PEERS, names) == [x, *peers]
    assert x_of(PEERS + row, names) == x_of((PEERS + row).replace("\n", "\n\n"), names) == [*peers, x]
    source = read(tmp_path / "data.csv").select(names)
    source.sweep(lambda chunk: chunk.size)
    assert "taken as data, since it is no sum or mean of the others: line 10" in " ".join(source.notes())


def test_a_company_named_total_counts_towards_the_sum_below_it(x_of):
    assert x_of(f"Total,100,11\n{PEERS}Sum,1260,151\n") == [100, 380, 240, 410, 130]


@pytest.mark.parametrize("numbers", ["260,36", "2000,300", "580,70", "900,9"])
def test_total_with_numbers_that_a_total_or_a_company_may_have_is_refused(x_of, numbers):
    for text in f"Total,{numbers}\n{PEERS}", f"{PEERS}Total,{numbers}\n":
        with pytest.raises(DataError, match=r'"Total".*delete it.*longer name'):
            x_of(text)
        assert len(x_of(text.replace("Total", "Total SA"))) == 5


@pytest.mark.parametrize("numbers", ["1160,140", "290,35", "1160,40.9"])
def test_total_with_sums_or_means_is_left_out(x_of, numbers):
    for text in f"Total,{numbers}\n{PEERS}", f"{PEERS}Total,{numbers}\n":
        assert x_of(text) == [380, 240, 410, 130]


@pytest.mark.parametrize("copies", [1, 100])
def test_a_sum_in_an_unused_column_shows_a_total_of_rates(x_of, tmp_path, copies):
    body = "".join(f"r{at},{X[at]},{Y[at]},{at + 5}\n" for at in range(30)) * copies
    line = f"{total('Total', 'rates').strip()},{585 * copies}\n"
    for text in line + body, body + line:
        (tmp_path / "rates.csv").write_text(f"g,x,y,n\n{text}")
        assert read(tmp_path / "rates.csv").select(["x", "y"]).sweep(lambda chunk: chunk.size) == 30 * copies


@pytest.mark.parametrize("text", [",1.2,2.6\n,1.9,0.7\n,3.2,3.4\n", ",7,15\n,12,22\n,4,9\n,24,45\n"])
def test_a_bare_sum_that_rounding_moves_by_some_percent_is_refused(x_of, text):
    with pytest.raises(DataError, match="is the sum"):
        x_of(text)


def test_a_top_standard_that_ends_in_zero_is_as_precise_as_its_column(x_of):
    assert x_of(rows("abcde", [1, 2, 3, 4, 10], [1.013, 1.992, 3.021, 4.004, 10.040])) == [1, 2, 3, 4, 10]
