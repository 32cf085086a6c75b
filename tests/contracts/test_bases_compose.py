"""Every numeric basis in the registry works with each source, option and method of a result."""

import json
import re
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from equation_runners import in_python
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import phifit
from phifit.bases.registry import FACTORS, read_factor
from phifit.expressions.grammar import read_side
from phifit.losses.registry import EXAMPLES as LOSSES

pytestmark = [
    pytest.mark.filterwarnings("ignore::phifit.errors.PhifitWarning"),
    pytest.mark.parametrize("term", [factor.example for factor in FACTORS if not factor.categorical]),
]

RNG = np.random.default_rng(0)
X, G = RNG.uniform(0, 0.72, 300), RNG.choice(["a", "b"], 300)
#: The groups cover different stretches, so that knots or centres shared between them would show.
X[G == "b"] += 0.14
DATA = pd.DataFrame(
    {"x": X, "z": RNG.normal(size=300), "g": G, "y": np.sin(7.2 * X) + RNG.normal(0, 0.05, 300)}
)


def need_given_columns(term):
    """A smooth chooses its own size and penalty, so tests/bases has its oracles."""
    if read_factor(read_side(term)).smooth:
        pytest.skip("its fit is not that of given columns")


def test_errors_and_intervals_are_those_of_its_columns(term):
    need_given_columns(term)
    fit = phifit.fit(f"y ~ {term}", DATA, se="HC3")
    columns = fit.design(DATA)[:, 1:]
    plain = phifit.fit(columns, DATA["y"].to_numpy(), se="HC3")
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-8)
    assert_allclose(np.asarray(fit.interval(DATA)), np.asarray(plain.interval(columns)), atol=1e-9)


def test_every_loss_has_the_optimum_of_its_columns(term):
    need_given_columns(term)
    columns = phifit.fit(f"y ~ {term}", DATA).design(DATA)[:, 1:]
    for loss in LOSSES:
        fit, plain = phifit.fit(f"y ~ {term}", DATA, loss=loss), phifit.fit(columns, DATA["y"], loss=loss)
        assert_allclose(fit.predict(DATA), plain.predict(columns), atol=1e-6, err_msg=loss)


def test_inverse(term):
    fit = phifit.fit(f"y ~ {term}", DATA[DATA["x"].between(0.29, 0.57)])
    assert_allclose(fit.inverse(fit.predict([0.43]))["x"], 0.43)


def test_penalties_shrink_it(term):
    need_given_columns(term)
    free = phifit.fit(f"y ~ {term}", DATA).predict(DATA)
    for penalty in phifit.Ridge, phifit.Lasso:
        assert_allclose(
            phifit.fit(f"y ~ {term}", DATA, penalty=penalty(1e-12)).predict(DATA), free, atol=1e-6
        )
        assert np.ptp(phifit.fit(f"y ~ {term}", DATA, penalty=penalty(1e4)).predict(DATA)) < 0.01


def test_auto_finds_the_curve_and_is_saved(term, tmp_path):
    need_given_columns(term)
    fit = phifit.fit("y ~ " + re.sub(r"\d+", "auto", term, count=1), DATA)
    fit.save(tmp_path / "model.json")
    loaded, grid = phifit.load(tmp_path / "model.json"), np.linspace(0.02, 0.84, 70)
    assert_allclose(loaded.predict(grid), np.sin(7.2 * grid), atol=0.08)
    assert loaded.selection.curves[0].chosen == fit.selection.curves[0].chosen
    assert "auto" in str(fit)


def test_each_group_is_fitted_as_if_alone(term):
    groups = phifit.fit_groups(f"y ~ {term}", DATA, by="g")
    alone = [phifit.fit(f"y ~ {term}", DATA[key == G]).coef for key in "ab"]
    assert_allclose(np.asarray(groups.coef), alone, rtol=1e-7)


def test_files_streams_and_dask_agree(term, tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    DATA.to_parquet(tmp_path / "data.parquet", row_group_size=70)
    expected = phifit.fit(f"y ~ {term}*g", DATA).predict(DATA)
    for source in tmp_path / "data.csv", pl.scan_parquet(tmp_path / "data.parquet"), dd.from_pandas(DATA, 4):
        assert_allclose(phifit.fit(f"y ~ {term}*g", source).predict(DATA), expected, atol=1e-8)


def test_missing_values_and_no_rows(term):
    fit = phifit.fit(f"y ~ {term}", DATA)
    assert np.isnan(fit.predict([np.nan, 1.0])).tolist() == [True, False]
    assert len(fit.predict(DATA[:0])) == 0


def test_products_are_exported(term):
    for other in "g", "z", "bs(z, 4)", "rbf(z, 3)":
        fit = phifit.fit(f"y ~ {term}*{other}", DATA)
        assert_allclose(in_python(fit.equation("python"), DATA), fit.predict(DATA), atol=1e-8)


def test_its_curve_is_drawn(term):
    fit, ax = phifit.fit(f"y ~ {term}", DATA), Figure().subplots()
    fit.plot(ax=ax)
    x, y = max((line.get_xydata() for line in ax.lines), key=len).T
    assert_allclose(y, fit.predict(x), atol=1e-9)


def test_the_command_line_fits_and_saves(term, tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    words = "fit", "data.csv", f"y ~ {term}", "--save", "model.json"
    subprocess.run([sys.executable, "-m", "phifit", *words], cwd=tmp_path, check=True)
    expected = phifit.fit(f"y ~ {term}", DATA).predict(DATA)
    assert_allclose(phifit.load(tmp_path / "model.json").predict(DATA), expected, atol=1e-10)


def test_a_damaged_record_predicts_or_is_refused(term, tmp_path):
    phifit.fit(f"y ~ {term} + g", DATA).save(path := tmp_path / "model.json")
    text, refused = path.read_text(), 0
    for family in re.findall(
        r'\{"kind": "\w+", "variables?": [^{}]*\}', flat := json.dumps(json.loads(text))
    ):
        for field in [*json.loads(family), "other"]:
            for value in 0, -1, 10**9, "a", [], [1.0, 1.0], None:
                path.write_text(flat.replace(family, json.dumps(json.loads(family) | {field: value})))
                try:
                    assert len(phifit.load(path).predict(DATA)) == len(DATA)
                except phifit.errors.PhifitError:
                    refused += 1
    assert refused > 20
