"""Groups by several columns, and groups' per-row results, against each group's own fit."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit import PhifitError, PhifitWarning
from phifit.display.plot import save_plot

RNG = np.random.default_rng(5)
SIZE = 160
FRAME = pd.DataFrame({"site": RNG.choice(["b", "a, c"], SIZE), "run": RNG.choice([10, 9], SIZE)})
FRAME["x"], FRAME["w"] = RNG.uniform(1, 10, SIZE), RNG.uniform(1, 3, SIZE)
FRAME["y"] = FRAME["run"] * FRAME["x"] ** 0.8 * RNG.lognormal(0, 0.04, SIZE) + 5 * (FRAME["site"] == "b")
FRAME["t"], FRAME["h"] = 1.7e9 + FRAME["x"], RNG.choice(["u", "v"], SIZE)
FRAME.loc[3, "y"], FRAME.loc[4, "w"], FRAME.loc[5, "w"], FRAME.loc[6, "site"] = np.nan, 0, np.nan, None
BY, KEYS = ["site", "run"], (("a, c", 9), ("a, c", 10), ("b", 9), ("b", 10))


def reloaded(result, folder):
    result.save(folder / "model.json")
    return phifit.load(folder / "model.json")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ t", {"weights": "w"}),
        ("y ~ poly(x, 2) + h", {"weights": "w/x"}),
        ("log(y) ~ log(x) - 1", {}),
        ("scale(y) ~ x", {}),
        ("y ~ bs(x, 4)", {"se": "HC3"}),
        ("y ~ x", {"loss": "huber", "weights": "1/fitted**2"}),
        ("y ~ poly(x, 2)", {"weights": "auto"}),
        ("y ~ x", {"sigma": "x/5"}),
        ("y = a + b*x**c", {}),
    ],
)
def test_each_row_gets_what_its_groups_own_fit_gives(formula, options, tmp_path):
    groups = phifit.fit_groups(formula, FRAME, by=BY, **options)
    assert groups.groups == KEYS and groups.by == ("site", "run")
    new, loaded = FRAME.iloc[10:40], reloaded(groups, tmp_path)
    given = {"at": {"h": "v"} if "h" in formula else {}, "back": True, "extrapolate": True}
    given["at"] |= {"w": 2.0} if "w" in options.get("weights", "") else {}
    bands, roots = loaded.interval(new, "prediction", back=True), loaded.inverse(new["y"], by=new, **given)
    for key in KEYS[1:3]:
        rows = FRAME[(FRAME["site"] == key[0]) & (FRAME["run"] == key[1])]
        own, some = phifit.fit(formula, rows, **options), new.index.intersection(rows.index)
        assert_allclose(groups.residuals[rows.index], own.residuals, atol=1e-6)
        assert_allclose(groups[key].fitted, own.fitted.reindex(FRAME.index), 1e-6)
        assert_allclose(bands.loc[some], own.interval(new.loc[some], "prediction", back=True), 1e-6)
        expected, origin = own.inverse(new["y"][some], **given), 1.7e9 * ("t" in formula)
        assert_allclose(roots.loc[some].iloc[:, 1:4] - origin, expected.iloc[:, 1:4] - origin, 1e-5)
        assert roots["note"][some].equals(expected["note"])
    left_out = [3, 4, 5, 6] if "w" in options.get("weights", "") else [3, 6]
    assert np.flatnonzero(groups.fitted.isna()).tolist() == left_out


def test_several_columns_make_the_same_groups_however_they_come(tmp_path):
    frame = FRAME.dropna()
    groups = phifit.fit_groups("y ~ x", frame, by=BY)
    joined = phifit.fit_groups("y ~ x", frame, by=frame["site"] + (frame["run"] + 10).astype(str))
    assert_allclose(groups.coef, joined.coef, 1e-12)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    for other in [
        phifit.fit_groups("y ~ x", path, by=("site", "run")),
        phifit.fit_groups("y ~ x", frame, by=["site", frame["run"]]),
        phifit.fit_groups("y ~ .", frame[[*BY, "x", "y"]], by=BY),
        arrays := phifit.fit_groups(frame["x"].to_numpy(), frame["y"].to_numpy(), by=frame[BY]),
    ]:
        assert [(site, int(run)) for site, run in other.groups] == list(KEYS)
        assert_allclose(other.coef, groups.coef, 1e-12)
    expected = groups.predict(frame)
    for by in frame[BY], [frame["site"], frame["run"]], list(zip(frame["site"], frame["run"], strict=True)):
        assert_allclose(arrays.predict(frame["x"], by=by), expected, 1e-12)
    renamed = frame.rename(columns={"site": "place"})
    assert_array_equal(groups.predict(renamed, by=["place", "run"]), expected)
    assert list(arrays.stats())[:2] == ["group", "group2"]
    assert phifit.fit_groups("y ~ x", frame, by=["run"]).groups == (9, 10)


def test_tables_and_pictures_name_each_column(tmp_path):
    groups = phifit.fit_groups("y ~ x", pl.from_pandas(FRAME), by=BY)
    assert groups.stats().select(BY).rows() == list(KEYS) == groups.estimate("2*x").select(BY).rows()
    assert groups.table().select(*BY, "term").row(3) == ("a, c", 10, "x")
    assert list(json.loads(json.dumps(groups.to_dict()))["coef"])[1:3] == ['"a, c", 10', "b, 9"]
    assert "4 groups by site, run" in repr(groups)
    for one, kind in (groups, "fit"), (reloaded(groups, tmp_path), "coefficients"):
        save_plot(one, tmp_path / "picture.svg", kind)
        assert "b, 10" in (tmp_path / "picture.svg").read_text()


def test_a_combination_never_seen_is_no_group():
    frame = FRAME[(FRAME["site"] != "b") | (FRAME["run"] != 9)]
    groups = phifit.fit_groups("y ~ x", frame, by=BY)
    new = {"site": ["b", "b", "z", None], "run": [10, 9, 9, 9], "x": [2] * 4}
    assert np.isnan(groups.predict(new, unseen="nan")).tolist() == [False, True, True, True]
    for call, words in [
        (lambda: groups.predict(new), '"b".*"9".*never saw'),
        (lambda: groups["b", 9], "no group"),
        (lambda: groups.predict(new, by="site"), "one for each"),
        (lambda: groups.inverse(20), "which group"),
        (lambda: groups.inverse([1, 2, 3], by=[("b", 10)] * 2), "2 keys for 3"),
        (lambda: phifit.fit_groups("y ~ x", frame, by=["site", "rum"]), '"rum".*"run"'),
        (lambda: phifit.fit_groups("y ~ x", frame, by=BY, se=None).interval(frame), "no intervals"),
    ]:
        with pytest.raises(PhifitError, match=words):
            call()


def test_a_failed_group_has_no_values():
    frame = FRAME.assign(y=FRAME["y"].where(FRAME["run"] == 9, -1))
    with pytest.warns(PhifitWarning, match="could not be fitted"):
        groups = phifit.fit_groups("log(y) ~ x", frame, by="run")
    assert groups.residuals[frame["run"] == 10].isna().all()
    assert groups.interval({"run": [9, 10], "x": [5, 5]})["lower"].isna().tolist() == [False, True]
    found = groups.inverse([30, 30], by=[10, 9], back=True)
    assert found["note"].tolist() == ["its group has no fit", ""] and found["y"].tolist() == [30, 30]


@pytest.mark.parametrize("change", [lambda y: y.__setitem__(20, 0), np.ndarray.sort])
def test_changed_data_is_noticed(change):
    data = {name: FRAME[name].to_numpy().copy() for name in ("x", "y", "run")}
    groups = phifit.fit_groups("y ~ x", data, by="run")
    change(data["y"])
    with pytest.raises(PhifitError, match="changed"):
        _ = groups.residuals


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ bs(x, 4)", "y ~ x | h"])
def test_fitted_values_keep_the_rows_order_where_none_is_left_out(formula):
    complete = FRAME.dropna()
    groups = phifit.fit_groups(formula, complete, by=BY)
    assert_allclose(groups.fitted, groups.predict(complete), rtol=1e-12)
    assert_allclose(groups.residuals, complete["y"] - groups.fitted, rtol=1e-12)


def test_groups_of_effects_alone_load(tmp_path):
    groups = phifit.fit_groups("y ~ 1 | h", FRAME, by=BY)
    assert_array_equal(reloaded(groups, tmp_path).predict(FRAME), groups.predict(FRAME))
