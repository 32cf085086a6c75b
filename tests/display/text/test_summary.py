import pickle
import subprocess
import sys
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import phifit
from phifit.display.formatting import number, p_value, plain, shortened, width
from phifit.display.text.outline import ListedColumn, Listing, Outline, as_text

A = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
HOUSES = phifit.example("houses")


def row_of(text, term):
    return next(line.split()[1:] for line in text.splitlines() if line.split()[:1] == [term])


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_table_shows_the_exact_values_to_the_digits_of_their_errors():
    text = repr(phifit.fit("y ~ x", A))
    slope, error, statistic, *_ = map(float, row_of(text, "x"))
    assert slope == round(31 / 35, 2) and error == round(np.sqrt(66 / 1225), 2)
    assert statistic == pytest.approx(31 / np.sqrt(66), rel=1e-2)
    assert "6 rows, 4 residual df" in text and "R² 0.7845" in text and "Notes" not in text


RESULTS = {
    "l2": lambda: phifit.fit("price ~ area * district + sold", HOUSES),
    "l1": lambda: phifit.fit("price ~ area", HOUSES, loss="l1"),
    "linf": lambda: phifit.fit("price ~ area", HOUSES, loss="linf"),
    "mm": lambda: phifit.fit("price ~ area", HOUSES, loss="mm"),
    "lasso": lambda: phifit.fit("price ~ area + age", HOUSES, penalty=phifit.Lasso()),
    "constrained": lambda: phifit.fit("price ~ area + age", HOUSES, constraints="age >= 0"),
    "responses": lambda: phifit.fit(np.array(A["x"]), np.array([A["y"], A["y"][::-1]]).T),
    "quantiles": lambda: phifit.fit_quantiles("price ~ area", HOUSES, np.arange(1, 10) / 10),
    "kernel": lambda: phifit.fit_kernel("price ~ area", HOUSES),
    "comparison": lambda: phifit.compare("price ~ area", HOUSES),
    "groups": lambda: phifit.fit_groups("price ~ area", HOUSES, by="district"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_fits_a_terminal_and_gives_its_notes(name):
    result = RESULTS[name]()
    text, page = repr(result), Tags(result._repr_html_())
    assert max(map(width, text.splitlines())) <= 80
    assert "nan" not in text.split() and "None" not in text.split()
    for note in result.notes:
        assert " ".join(note.split()) in " ".join(text.split()) and note in page.text


def test_a_robust_fit_lists_its_flagged_rows_by_line():
    text = repr(phifit.fit("y ~ x", phifit.example("lecture"), loss="mm")).partition("Flagged")[2]
    assert row_of(text, "15")[:2] == ["0.5", "3.9"] and row_of(text, "16")[:2] == ["3.8", "0.3"]


def test_a_fit_still_prints_without_its_data():
    data = {name: np.array(values, float) for name, values in A.items()}
    fit = phifit.fit("y ~ x", data, loss="mm")
    copy = pickle.loads(pickle.dumps(fit))
    data["y"][0] = 99
    assert row_of(repr(fit), "x") == row_of(repr(copy), "x")


def test_long_tables_are_cut_and_sparse_ones_show_what_is_left():
    X = np.random.default_rng(0).normal(size=(300, 100))
    y = 5 * X[:, 77] + np.random.default_rng(1).normal(size=300)
    assert "and 71 more" in repr(phifit.fit(X, y))
    sparse = repr(phifit.fit(X, y, penalty=phifit.Lasso(1.0)))
    assert "99 terms of exactly 0" in sparse and row_of(sparse, "x77")


def test_an_estimate_has_the_digits_that_its_error_calls_for():
    text = repr(phifit.fit("y ~ 1", {"y": 1234.5678 + 1e-5 * np.array([-1.0, 0, 1])}))
    cells = row_of(text, "Intercept")
    estimate, lower, upper = (float(cells[at]) for at in (0, -2, -1))
    assert estimate == 1234.5678 and upper - lower == pytest.approx(2 * 4.3027e-5 / np.sqrt(3), rel=0.03)


def test_names_are_whole_where_columns_have_to_move():
    name = "temperature_of_the_inlet_in_kelvin"
    text = repr(phifit.fit(f"y ~ {name}", {name: np.array(A["x"]) * 1e7, "y": A["y"]}))
    assert text.count(f"\n{name} ") == 2 and max(map(width, text.splitlines())) <= 80


def test_labels_stay_text():
    label = "<script>\x1b[2J\n$a$\u202e"
    fit = phifit.fit("y ~ g", {"y": A["y"], "g": ["0", label] * 3})
    page = Tags(fit._repr_html_())
    assert "script" not in page.tags and r"<script>\x1b[2J\n$a$\u202e" in page.text
    assert "\x1b" not in repr(fit) and "\u202e" not in repr(fit)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=120), min_size=2, max_size=9))
def test_any_text_keeps_a_table_within_the_line(texts):
    columns = [ListedColumn(text, [text[::-1], "1"], text=at == 0) for at, text in enumerate(texts)]
    text = as_text(Outline("Title", "", [], [Listing(columns)], [], []))
    assert max(map(width, text.split("\n"))) <= 80
    assert not any(unicodedata.category(letter) == "Cc" for letter in text.replace("\n", ""))


@settings(derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_keep_six_digits(value):
    assert float(number(value)) == pytest.approx(value, rel=5.1e-6, abs=0) and len(number(value)) <= 13


def test_small_formats():
    assert [p_value(p) for p in (0.0, 2.4e-5, 0.0496, 1.0, np.nan)] == [
        "<1e-16",
        "2e-05",
        "0.050",
        "1.000",
        "–",
    ]
    assert shortened("district[T.north]", 9) == "dist…rth]" and width(shortened("温度" * 20, 11)) <= 11
    assert plain("Größe µm\u00a0温度") == "Größe µm\u00a0温度"


def test_printing_imports_nothing_heavy():
    code = (
        f"import sys, phifit; repr(phifit.fit('y ~ x', {A})); import phifit.display.plot;"
        "print(*{'matplotlib', 'pandas', 'polars', 'rich', 'jinja2', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
