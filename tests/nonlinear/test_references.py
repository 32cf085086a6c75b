"""NIST's certified nonlinear sets and R's curves, with no start."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from support import SHARED, shared

import phifit


def names(folder):
    path = SHARED / "reference" / folder / "expected.json"
    return [*json.loads(path.read_text())["cases"]] if path.exists() else ["absent"]


@cache
def cases(folder):
    return json.loads(shared(f"reference/{folder}/expected.json").read_text())["cases"]


def fits(folder, name, seeds):
    case = cases(folder)[name]
    data = pl.read_csv(shared(f"reference/{folder}/{case['file']}"), infer_schema_length=None)
    bounds = [f"{key} >= {lower}" for key, (lower, _) in case.get("bounds", {}).items()]
    options = {"weights": case.get("weights"), "constraints": bounds or None}
    return case, [phifit.fit(case["equation"], data, seed=seed, **options) for seed in range(seeds)]


@pytest.mark.parametrize("name", names("nist-nonlinear"))
def test_nist_sets_to_nine_digits_on_every_seed(name):
    case, found = fits("nist-nonlinear", name, 20)
    # Terms that can be exchanged have no certified order.
    order = sorted(case["values"], key=case["values"].get)
    for fit in found:
        assert np.sort(fit.coef) == pytest.approx([case["values"][key] for key in order], rel=1e-9, abs=0)
        # Lanczos1's residuals are the rounding of its data.
        if name != "Lanczos1":
            expected = [case["std_errors"][key] for key in order]
            assert fit.se[np.argsort(fit.coef)] == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", names("curves"))
def test_everyday_curves_reach_their_optimum_on_every_seed(name):
    case, found = fits("curves", name, 20)
    for fit in found:
        assert fit.objective == pytest.approx(case["rss"], rel=1e-9)
