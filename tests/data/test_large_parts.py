"""What is too large to hold in memory gives the fit that it would give if it were held."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phifit


@pytest.mark.parametrize("limit", ["GROUP_CELLS", "BATCH_CELLS"])
@pytest.mark.parametrize("keys", [["a", "b", "c"], [2.5, -1.0, 7.0]])
def test_groups_that_are_swept_in_place_or_gathered_in_batches(limit, keys, monkeypatch):
    rng = np.random.default_rng(0)
    g, x = rng.choice(keys, 300, p=[0.7, 0.15, 0.15]), rng.normal(size=300)
    y = x * (g == keys[0]) + rng.normal(size=300)
    monkeypatch.setattr(f"phifit.data.groups.{limit}", 300)
    groups = phifit.fit_groups("y ~ x", {"g": g, "x": x, "y": y}, by="g", loss="huber")
    alone = [phifit.fit(x[g == key], y[g == key], loss="huber").coef for key in sorted(keys)]
    assert_allclose(groups.coef, alone, rtol=1e-8)


def test_standard_input_that_is_copied_to_disk(monkeypatch):
    x = np.arange(9000)
    text = "note,x,y\n" + "".join(f"{'word ' * 400},{at},{3 + 2 * at + at % 7}\n" for at in x)
    assert len(text) > 1 << 24
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(text.encode())))
    fit = phifit.fit("y ~ x", "-")
    assert fit.n == x.size
    assert_allclose(fit.coef, np.polyfit(x, 3 + 2 * x + x % 7, 1)[::-1])
