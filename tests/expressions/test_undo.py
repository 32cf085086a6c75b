"""Undoing a left side gives back the column, and keeps limits within what the left side can be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from phifit.data.source import Chunk
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.undo import Undo
from phifit.formula.parse import parse

COLUMNS = {"y": np.array([1e-3, 0.2, 0.5, 0.9]), "z": np.array([3.0, 0.5, 2.0, 7.0])}


def undo(left, inputs=()):
    return Undo.of(parse(f"{left} ~ x").response, inputs)


@pytest.mark.parametrize(
    "left",
    [
        "y", "log10(y + 1)", "np.log(y)", "sqrt(y)", "I(1/y)", "log(y/z)", "log(y/(1 - y))", "I(-1/sqrt(y))",
        "I((y**0.3 - 1)/0.3)", "I((y - 0.4)**3)", "I((y - 0.4)**-1)", "I(y**-2)", "I(2**y)", "I(z**y)",
        "arcsin(sqrt(y))", "log(-log(1 - y))", "I((y - z)/(y + z))", "erf(2*y - 1)", "I(log(y) - log(z))",
        "I(log(y)/(2 - log(y)))", "arccos(y)", "log1p(I(y)*z)",
    ],
)  # fmt: skip
def test_it_gives_back_the_column(left):
    found = undo(left, ["z"])
    values = evaluate(found.left, Chunk(4, COLUMNS))
    assert_allclose(found.values(values, {"z": COLUMNS["z"]}), COLUMNS["y"], 1e-10)


@pytest.mark.parametrize(
    "left", ["abs(y)", "sin(y)", "I(y + log(y))", "I(y*y + y)", "maximum(y, 0)", "I(y**y)"]
)
def test_what_has_no_inverse_is_known(left):
    assert undo(left) is None


def test_the_column_is_the_first_that_is_no_input():
    assert (undo("I(z/y)").column, undo("I(z/y)", ["z"]).column) == ("z", "y")


@pytest.mark.parametrize(
    ("left", "ends", "expected"),
    [
        ("I(1/y)", [2, 1, 4], [0.5, 0.25, 1]),
        ("I(1/y)", [2, -1, 4], [0.5, 0.25, np.inf]),
        ("I(1/y)", [-2, -4, 1], [-0.5, -np.inf, -0.25]),
        ("I(1/y)", [2, -np.inf, np.inf], [0.5, 0, np.inf]),
        ("I(1/sqrt(y))", [0.5, -1, 1], [4, 1, np.inf]),
        ("sqrt(y)", [1, -3, 2], [1, 0, 4]),
        ("sqrt(y)", [-1, -3, 2], [np.nan, 0, 4]),
        ("sqrt(y)", [-2, -3, -1], [np.nan] * 3),
        ("arcsin(sqrt(y))", [np.pi / 4, -1, 2], [0.5, 0, 1]),
        ("log(y/(1 - y))", [-50, -np.inf, np.inf], [np.exp(-50), 0, 1]),
        ("log(y)", [0, np.nan, np.nan], [1, np.nan, np.nan]),
    ],
)
def test_limits_are_ordered_and_stop_at_poles_and_edges(left, ends, expected):
    assert_allclose(undo(left).ends(np.array(ends, float)[:, None], {})[:, 0], expected)
