"""What every kind of result must do: as fitted, after saving and loading, and after pickling."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit.display.plot import save_plot
from phifit.display.plot_options import KINDS
from phifit.display.report import report_html
from phifit.notes import Note, Option
from phifit.results.base import Result
from phifit.results.fit_set import FitSet
from phifit.results.load import RESULTS

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 4, 90)
DATA = {"x": X, "g": np.array(["a", "b", "c"] * 30), "y": 1 + 2 * X + RNG.normal(0, 0.3, 90)}
DATA["y"][7] = np.nan
NEW = {"x": [1.0, np.nan, 3.0], "g": ["a", "b", "c"]}
MAKERS = {
    "fit": lambda text, data: phifit.fit(text, data),
    "kernel": lambda text, data: phifit.fit_kernel(text, data),
    "quantiles": lambda text, data: phifit.fit_quantiles(text, data, [0.4, 0.6]),
    "groups": lambda text, data: phifit.fit_groups(text, data, by="g"),
    # All the times are tied, so that every row's window is the whole.
    "rolling": lambda text, data: phifit.fit_rolling(text, data, window="1i", time=np.zeros(90), min_rows=1),
    "comparison": lambda text, data: phifit.compare(text, data, ["l2", "huber"]),
}
#: The model of each case, and its coefficients. A case is a kind of result, or that with "=" for an equation.
FORMULA, EQUATION = ("y ~ x", {"Intercept", "x"}), ("y = a + b*x**c", {"a", "b", "c"})
MODELS = dict.fromkeys(RESULTS, FORMULA) | {f"{kind}=": EQUATION for kind in RESULTS if kind != "kernel"}
#: The pictures that each has, beside "fit". Any other must be refused.
PICTURES = {
    "fit": {"diagnostics", "residuals", "qq", "scale-location", "leverage", "coefficients"},
    "kernel": {"diagnostics", "residuals", "qq", "scale-location", "selection"},
}
#: Kinds whose function is no sum of named terms.
WITHOUT_TERMS = {"kernel"}
SETS = [kind for kind in MODELS if issubclass(RESULTS[kind.strip("=")], FitSet)]


def make(kind, data):
    return MAKERS[kind.strip("=")](MODELS[kind][0], data)


@cache
def made(kind):
    return make(kind, DATA)


def reloaded(result, folder):
    result.save(folder / "model.json")
    return phifit.load(folder / "model.json")


@pytest.fixture(params=MODELS)
def kind(request):
    return request.param


@pytest.fixture(params=["fitted", "loaded", "unpickled"])
def result(request, kind, tmp_path):
    if request.param == "unpickled":
        return pickle.loads(pickle.dumps(made(kind)))
    return made(kind) if request.param == "fitted" else reloaded(made(kind), tmp_path)


def test_it_is_the_kind_that_is_registered(kind, result):
    assert isinstance(result, Result) and type(result) is RESULTS[kind.strip("=")]
    assert result.formula == MODELS[kind][0] and result.n == 89


def test_it_predicts_a_column_per_output_from_its_inputs_alone(kind, result):
    values = result.predict({name: NEW[name] for name in result.input_types})
    assert_array_equal(values, made(kind).predict(NEW))
    expected = np.tile([[3], [np.nan], [7]], len(result.outputs))
    assert_allclose(values.reshape(3, -1), expected, atol=0.3)


def test_its_params_are_its_coefficients_and_cannot_be_changed(kind, result):
    if kind in WITHOUT_TERMS:
        with pytest.raises(phifit.PhifitError, match="coefficients"):
            _ = result.params
        return
    assert set(result.params) == MODELS[kind][1]
    assert_array_equal([result.params[name] for name in result.names], result.coef.T)
    with pytest.raises(TypeError):
        result.params["x"] = 0


def test_fitted_values_and_residuals_have_a_value_for_each_row_of_the_input(kind, result):
    if result is not made(kind):
        with pytest.raises(phifit.PhifitError) as refusal:
            _ = result.residuals
        assert refusal.value.code == "no_rows"
        return
    expected = result.predict(DATA)
    expected[7] = np.nan
    assert_allclose(result.fitted, expected, 1e-12)
    assert_allclose(result.residuals.T, DATA["y"] - expected.T, atol=1e-12)


@cache
def transformed(kind):
    """The same fit as `made`, to a frame with repeated labels, a function on the left and a category."""
    frame = pd.DataFrame(DATA | {"e": np.exp(DATA["y"]), "h": ["u", "v"] * 45}, np.arange(90)[::-1] // 2)
    text = "log(e) = a[h] + b*x" if "=" in kind else "log(e) ~ x + h"
    return frame, MAKERS[kind.strip("=")](text, frame)


def test_per_row_results_carry_a_pandas_index(kind):
    frame, result = transformed(kind)
    by = {"by": frame["g"]} if "groups" in kind else {}
    inverse = result.inverse(frame["y"], at={"h": "u"}, **by)
    for table in result.fitted, result.residuals, result.interval(frame), inverse:
        assert table.index.equals(frame.index)
    assert result.residuals.isna().to_numpy().nonzero()[0].tolist() == [7] * len(result.outputs)


def test_an_unseen_level_is_an_error_or_nan(kind):
    result, new = transformed(kind)[1], NEW | {"x": [1, 2, 3], "h": ["u", "other", "v"]}
    with pytest.raises(phifit.PhifitError, match="never saw"):
        result.predict(new)
    gap = new | {"h": ["u", None, "v"]}
    assert np.isfinite(result.predict(gap)[[0, 2]]).all()
    assert_array_equal(result.predict(new, unseen="nan"), result.predict(gap))
    assert result.interval(new, unseen="nan").equals(result.interval(gap))


def test_back_gives_the_responses_own_units(kind, tmp_path):
    result, new = reloaded(transformed(kind)[1], tmp_path), NEW | {"h": ["u"] * 3}
    assert_allclose(result.predict(new, back=True), np.exp(result.predict(new)), 1e-12)
    assert_allclose(result.interval(new, back=True), np.exp(result.interval(new)), 1e-12)
    given = {"at": {"h": "u"}} | ({"by": "b"} if "groups" in kind else {})
    back, plain = result.inverse(np.exp(5), back=True, **given), result.inverse(5, **given)
    assert_allclose(back.select_dtypes(float).iloc[:, 1:], plain.select_dtypes(float).iloc[:, 1:], 1e-9)


def test_its_intervals_and_inverses_hold_the_truth(kind, result):
    by = {"by": "b"} if "groups" in kind else {}
    beyond = [] if kind == "kernel" else [13.0]
    bands, roots = (
        result.interval(NEW, level=0.9999),
        result.inverse([5.0, *beyond], None, 0.9999, extrapolate=True, **by),
    )
    for end in [f"_{name}" for name in result.outputs] if len(result.outputs) > 1 else [""]:
        assert_allclose(bands[f"fit{end}"], [3, np.nan, 7], atol=0.3)
        assert_array_equal(bands[f"lower{end}"].to_numpy() < [3, 0, 7], [True, False, True])
        truth = np.array([2, 6][: len(roots)])
        assert_allclose(roots[f"x{end}"], truth, atol=0.4)
        assert (roots[f"lower{end}"].to_numpy() < truth).all() and (
            truth < roots[f"upper{end}"].to_numpy()
        ).all()
        assert ["extrapolated" in note for note in roots[f"note{end}"]] == list(truth > 4)


def test_its_notes_keep_their_codes_and_fields(kind, result):
    described = [(str(note), note.code, json.dumps(note.fields)) for note in result.notes]
    assert described == [(str(note), note.code, json.dumps(note.fields)) for note in made(kind).notes]
    assert [note.fields["count"] for note in result.notes if note.code == "missing_rows"] == [1]


def test_its_summaries_give_the_formula_and_the_notes(kind, result):
    assert max(map(len, repr(result).splitlines())) <= 80
    for summary in repr(result), result._repr_html_():
        assert (
            MODELS[kind][0] in summary and "89 rows" in summary and "left out for a missing value" in summary
        )


def test_its_dict_is_strict_json(kind, result):
    values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert values["formula"] == MODELS[kind][0] and values["notes"] == list(result.notes)


def test_its_table_and_statistics_survive(kind, result):
    assert pl.DataFrame(result.stats()).equals(pl.DataFrame(made(kind).stats()))
    assert pl.DataFrame(result.stats())["n"].sum() % 89 == 0
    if kind not in WITHOUT_TERMS:
        assert result.table(0.9).equals(made(kind).table(0.9))
        assert set(result.table()["term"]) == MODELS[kind][1]
        with pytest.raises(phifit.PhifitError, match="level"):
            result.table(95)


def test_tables_are_pandas_where_pandas_went_in(kind, tmp_path):
    result = make(kind, pd.DataFrame(DATA))
    for one in result, reloaded(result, tmp_path):
        assert one.pandas and (kind in WITHOUT_TERMS or isinstance(one.table(), pd.DataFrame))


def test_it_has_an_equation_or_says_why_not(kind):
    if kind in WITHOUT_TERMS:
        with pytest.raises(phifit.PhifitError, match="equation"):
            made(kind).equation()
    else:
        assert "*x" in str(made(kind).equation())


def test_saving_again_writes_the_same_file(kind, tmp_path):
    reloaded(made(kind), tmp_path).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "model.json").read_bytes()


def test_a_file_with_a_strange_or_missing_field_is_refused(kind, tmp_path):
    made(kind).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text("utf-8"))
    lacking = {name: value for name, value in saved["result"].items() if name != "formula"}
    for record in saved["result"] | {"training": 1}, saved["result"] | {"formula": 1}, lacking:
        path.write_text(json.dumps(saved | {"result": record}))
        with pytest.raises(phifit.PhifitError, match=r"damaged.*(training|formula)"):
            phifit.load(path)


@pytest.mark.parametrize("picture", KINDS)
def test_a_picture_is_drawn_or_refused(kind, picture, tmp_path):
    if picture in {"fit", *PICTURES.get(kind.strip("="), ["coefficients"])}:
        save_plot(made(kind), tmp_path / "picture.svg", picture)
        assert (tmp_path / "picture.svg").stat().st_size > 5000
    else:
        with pytest.raises(phifit.PhifitError) as refusal:
            save_plot(made(kind), tmp_path / "picture.svg", picture)
        assert refusal.value.code in ("no_picture", "no_penalty")


def test_a_loaded_result_has_a_report(kind, tmp_path):
    page = report_html(reloaded(made(kind), tmp_path))
    assert MODELS[kind][0] in page and "<img" in page


@pytest.mark.parametrize("kind", SETS)
def test_a_set_agrees_with_its_fits(kind):
    result = made(kind)
    fits = dict(result)
    assert list(fits) == list(result.keys()) and len(fits) == len(result) == len(result.stats())
    rtol = 1e-10 if MODELS[kind] is FORMULA else 1e-8
    assert_allclose(result.coef, [fit.coef for fit in fits.values()], rtol)
    assert_allclose(result.se, [fit.se for fit in fits.values()], rtol)
    assert_allclose(result.stats()["objective"], [fit.objective for fit in fits.values()], rtol=1e-10)
    for refused, code in (lambda: result["other"], "unknown_key"), (result.band, "not_a_single_fit"):
        with pytest.raises(phifit.PhifitError) as refusal:
            refused()
        assert refusal.value.code == code


def test_a_saved_note_keeps_its_options(tmp_path):
    x = np.linspace(1, 50, 400)
    fit = phifit.fit(x, x * np.random.default_rng(1).normal(1, 0.3, 400))
    (note,) = (note for note in reloaded(fit, tmp_path).notes if note.code == "unequal_spread")
    assert isinstance(note, Note) and note.fields == fit.notes[0].fields and note.fields["p_value"] < 1e-9
    options = [(part.name, part.value) for part in note.parts if isinstance(part, Option)]
    assert options == [("weights", "auto"), ("se", "HC3")]
