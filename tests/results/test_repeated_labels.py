"""Where a pandas index repeats a label, no row is given another's results."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import phifit

SIZE = 40
LABELS = {
    "one pair": np.r_[0:6, 5 : SIZE - 1],
    "a pair elsewhere": np.r_[0:20, 19 : SIZE - 1],
    "concat": np.arange(SIZE) % 20,
    "text": [f"r{k % 20}" for k in range(SIZE)],
    "levels": pd.MultiIndex.from_arrays([np.arange(SIZE) % 2, np.arange(SIZE) % 10]),
}


def data(labels):
    x = np.linspace(0, 1, SIZE)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.1, SIZE)
    return pd.DataFrame({"x": x, "y": y, "g": np.repeat(["b", "a"], 20)}, labels)


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("fitter", [phifit.fit, phifit.fit_kernel])
def test_a_column_of_rows_is_assigned_to_its_own_rows(name, fitter):
    frame = data(LABELS[name])
    frame.iloc[5, 1] = np.nan
    fit = fitter("y ~ x", frame)
    frame["residual"] = (rows := fit.rows())["residual"]
    np.testing.assert_allclose(frame["residual"], frame["y"] - fit.predict(frame), atol=1e-8)
    assert rows["row"].tolist() == list(range(SIZE))
    assert fitter is phifit.fit_kernel or rows["outlier"].tolist() == [False] * SIZE


@pytest.mark.parametrize("fitter", [phifit.fit, phifit.compare])
@pytest.mark.parametrize("hold", [pd.DataFrame.copy, lambda frame: dd.from_pandas(frame, 2, sort=False)])
def test_an_outlier_does_not_name_the_other_rows_of_its_label(fitter, hold):
    frame = data(LABELS["concat"])
    frame.iloc[25, 1] += 50
    outliers = fitter("y ~ x", hold(frame)).outliers()
    assert outliers.index.tolist() == [(5, 25)]
    with pytest.raises(KeyError):
        frame.drop(outliers.index)


def test_an_outlier_with_a_label_of_its_own_keeps_it():
    frame = data(LABELS["one pair"])
    frame.iloc[25, 1] += 50
    assert phifit.fit("y ~ x", frame).outliers().index.tolist() == [24]


def test_the_rows_of_a_group_do_not_land_on_another_group():
    frame = data(LABELS["concat"])
    rows = phifit.fit_groups("y ~ x", frame, by="g")["a"].rows()
    assert rows.index.tolist() == [(k, 20 + k) for k in range(20)]
    assert frame.assign(fitted=rows["fitted"])["fitted"].iloc[:20].isna().all()
