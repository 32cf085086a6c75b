"""Formulas as the users of R and statsmodels type them give those programs' fitted values."""

import json
import warnings

import numpy as np
import pytest
import statsmodels.formula.api as smf
from r_formulas import CASES, STORED, data_for

import phifit

FROM_R = json.loads(STORED.read_text())


def fitted(formula, data):
    with warnings.catch_warnings(action="ignore"):  # Some designs have empty cells.
        return np.asarray(phifit.fit(formula, data).fitted)


@pytest.mark.parametrize("formula", CASES)
def test_r(formula):
    np.testing.assert_allclose(fitted(formula, data_for(formula)), np.array(FROM_R[formula], float), 0, 1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(y + 1) ~ C(group) + C(np.floor(x))",
        "y ~ C(group, Treatment)",
        "y ~ C(group, Treatment('b')) * x",
        "y ~ C(np.floor(x), Treatment(reference=2)) + z",
        "y ~ 0 + C(group, levels=['c', 'b', 'a'])",
        "y ~ 0 + I(x / z)",
        "Q('y') ~ Q('flow rate') + np.log(Q('flow rate'))",
        "y ~ 0 + standardize(x) + center(z)",
        "y ~ 0 + I((x - np.mean(x)) / np.std(x)) + I(z - z.mean())",
        "y ~ I((x > 2) & ~(z > 3)) + C(x > 3):z",
        "y ~ np.where(group == 'a', x, 0) + np.maximum(z - 2, 0) + np.clip(x, 2, 3)",
        "y ~ np.power(x, 2) + np.square(z) + np.arcsinh(x) + np.hypot(x, z) + np.sin(np.deg2rad(50 * x))",
        "y ~ I(group.isin(['a', 'b'])) + np.logical_or(x < 2, z.between(2, 3)) + C(x // 1) + I(z % 1)",
        "y ~ group / x",
    ],
)
def test_statsmodels(formula):
    data = data_for("y ~ x + I(x > 2) + I((x - 2) * (x > 2))").join(
        data_for("y ~ group:I(z > 2)")[["group", "z"]]
    )
    data["flow rate"] = data["x"] * data["z"]
    np.testing.assert_allclose(fitted(formula, data), smf.ols(formula, data).fit().fittedvalues, 0, 1e-9)
