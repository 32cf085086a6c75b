"""A summary names the same rows throughout, and prints whatever their size."""

import numpy as np
import pytest

import phifit
from phifit.display.summary import outline
from phifit.inference.diagnostics import spread

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(("size", "bad"), [(200, 25), (8000, 600)])
def test_the_note_and_the_table_name_the_same_of_many_flagged_rows(size, bad):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, size)
    y = x + 0.1 * rng.standard_normal(size)
    # They tilt the fit, so its own residuals rank them otherwise than the other rows do.
    x[:bad] = rng.uniform(5, 10, bad)
    y[:bad] = x[:bad] + rng.uniform(20, 21, bad)
    fit = phifit.fit(x, y)
    (note,) = (note for note in fit.notes if note.code == "influential_rows")
    listed = outline(fit).listings[-1].columns[0].cells
    assert note.fields["count"] > len(note.fields["rows"])
    assert [int(cell.replace(",", "")) for cell in listed] == note.fields["rows"]


@pytest.mark.parametrize("loss", ["l2", "huber"])
def test_a_row_whose_pull_cannot_be_squared_is_printed(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 12)
    y = x + 0.1 * rng.standard_normal(12)
    x[0], y[0] = 1e9 * x[0], 1e100
    assert "Flagged as outliers" in str(phifit.fit(x, y, loss=loss, weights=np.full(12, 1e100)))


def test_a_step_to_a_variance_of_all_but_nothing_is_capped_and_judged_worse():
    squares, wild = np.ones(3), np.array([0.0, 0.0, -1000.0])
    assert spread._working(squares, wild).tolist() == [0, 0, spread.CAP - 1]
    assert spread._deviance(squares, np.zeros(3)) < spread._deviance(squares, wild) < np.inf


def test_a_plane_whose_rounding_cannot_be_squared_is_printed():
    weights = 1e150 * np.random.default_rng(0).lognormal(0, 4, 40)
    fit = phifit.fit("y ~ x", {"x": 1e80 * np.arange(40), "y": np.full(40, 1e100)}, weights=weights)
    assert "Flagged as outliers" not in str(fit)
    assert fit.row_columns(flagged=True)["row"].size == 0
