"""An equation as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

import phifit
from phifit.sklearn import EquationRegressor

pytestmark = pytest.mark.filterwarnings(
    "ignore::phifit.PhifitWarning", "ignore:X .* feature names", "ignore::sklearn.exceptions.SkipTestWarning"
)
ASSAY = pd.read_csv(phifit.example("assay"))


@pytest.mark.parametrize(
    "estimator", [EquationRegressor(), EquationRegressor("a + b*tanh(x/(1 + c**2))")], ids=repr
)
def test_check_estimator(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"} == {}


def test_column_names_are_kept_and_checked():
    estimator_checks.check_dataframe_column_names_consistency(
        "EquationRegressor", EquationRegressor("a*col_1")
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_a_frame_may_hold_categories(frame):
    right, X = "logistic4(dose, ec50=ec50[drug])", frame(ASSAY[["drug", "dose"]])
    model, fit = EquationRegressor(right).fit(X, ASSAY.response), phifit.fit(f"response = {right}", ASSAY)
    assert tuple(model.params_) == fit.names
    assert_allclose(model.predict(X), fit.predict(ASSAY), rtol=1e-9)


def test_a_search_finds_the_better_equation():
    rows = ASSAY[ASSAY.drug == "A"].sample(frac=1, random_state=0)
    search = GridSearchCV(EquationRegressor(), {"equation": ["a + b*x", "logistic4(x0)"]}, cv=3)
    assert search.fit(rows[["dose"]].to_numpy(), rows.response).best_params_ == {"equation": "logistic4(x0)"}


@pytest.mark.parametrize(("equation", "words"), [("y = a*x", "right side alone"), ("a*x0 + b*x1", '"x1"')])
def test_a_mistake_is_named(equation, words):
    with pytest.raises(phifit.PhifitError, match=words):
        EquationRegressor(equation).fit(np.arange(5.0)[:, None], np.arange(5.0))


@pytest.mark.parametrize("terms", ["~ ns(x, 6) + x1", "~ . + poly(x0, 7)"])
def test_terms_follow_a_tilde(terms):
    X = np.random.default_rng(0).uniform(0, 6, (200, 2))
    assert cross_val_score(EquationRegressor(terms), X, np.sin(X[:, 0]) + X[:, 1]).min() > 0.999
