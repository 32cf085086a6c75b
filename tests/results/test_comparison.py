"""Models side by side: each column is the fit itself, and AIC and tests appear only where they hold."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import phifit

WAGES = pd.read_csv(phifit.example("wages")).assign(y=lambda d: np.log(d["wage"]))
SMALL, MIDDLE, LARGE = NESTED = [
    "y ~ education",
    "y ~ education + experience + union",
    "y ~ education + experience + union + industry",
]


def rows_of(result):
    """The table's cells by label, with those of the row beneath under "label+"."""
    rows, last = {}, ""
    for label, *cells in result.outline(30).listings[0].rows():
        rows[last := label or f"{last}+"] = cells
    return rows


def test_the_table_has_statsmodels_figures():
    result, peers = phifit.compare(NESTED, WAGES), [smf.ols(text, WAGES).fit() for text in NESTED]
    rows = rows_of(result)
    assert rows["education"] == [f"{peer.params['education']:.4f}" for peer in peers]
    assert rows["education+"] == [f"({peer.bse['education']:.4f})" for peer in peers]
    assert rows["R²"] == [f"{peer.rsquared:.3f}" for peer in peers]
    assert rows["AIC"] == [f"{peer.aic + 2:.1f}" for peer in peers]  # R counts the variance too
    assert rows["union"][0] == "" and rows["industry"] == ["", "", "yes"] and rows["n"] == ["400"] * 3
    tests = result.tests()
    assert list(tests["against"]) == ["(1)", "(2)"]
    expected = [peers[1].compare_f_test(peers[0]), peers[2].compare_f_test(peers[1])]
    assert_allclose(tests[["statistic", "p_value", "df1"]], expected, rtol=1e-8)
    assert repr(phifit.compare([phifit.fit(text, WAGES) for text in NESTED])) == repr(result)


def test_robust_errors_give_a_wald_test():
    result = phifit.compare([MIDDLE, SMALL], WAGES, se="HC3")
    peer = smf.ols(MIDDLE, WAGES).fit(cov_type="HC3").f_test("experience = 0, union = 0")
    (test,) = result.nested_tests
    assert test[:3] == ("(1)", "(2)", "Wald") and test.statistic == pytest.approx(peer.fvalue)
    clustered = rows_of(phifit.compare([SMALL, MIDDLE], WAGES, cluster="industry"))
    assert "AIC" not in clustered and clustered["errors"] == ["CR1 by industry"] * 2


def test_a_wald_test_is_of_the_right_coefficients_or_is_not_made():
    X, y = WAGES[["education", "experience", "union"]].to_numpy(float), WAGES["y"].to_numpy()
    first, second, both = (phifit.fit(x, y, se="HC1") for x in (X[:, :2], X[:, 1:], X))
    assert phifit.compare([first, both]).nested_tests[0].statistic == pytest.approx(both.test("x2").statistic)
    assert not phifit.compare([second, both]).nested_tests


def changed(**columns):
    return phifit.fit(MIDDLE, WAGES.assign(**columns))


@pytest.mark.parametrize(
    ("other", "aic"),
    [
        (lambda: phifit.fit("y ~ experience + union", WAGES), True),
        (lambda: changed(education=WAGES["education"][::-1].to_numpy()), True),
        (lambda: changed(y=WAGES["wage"]), False),
        (lambda: changed(union=WAGES["union"].where(WAGES.index != 3)), False),
        (lambda: phifit.fit(MIDDLE, WAGES, weights="1/education"), False),
        (lambda: phifit.fit(MIDDLE, WAGES, sigma=1.0), False),
        (lambda: phifit.fit(MIDDLE, WAGES, loss="huber"), False),
        (lambda: phifit.fit(MIDDLE, WAGES, penalty=phifit.Ridge(0.1)), False),
    ],
)
@pytest.mark.parametrize("kept", [lambda fit: fit, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_no_test_is_given_where_none_holds(other, aic, kept):
    result = phifit.compare([phifit.fit(SMALL, WAGES), kept(other())])
    assert result.tests().empty and ("AIC" in rows_of(result)) == aic


def test_loaded_fits_have_their_aic_and_f_test(tmp_path):
    def loaded(text, **options):
        phifit.fit(text, WAGES, weights="education", **options).save(tmp_path / "fit.json")
        return phifit.load(tmp_path / "fit.json")

    small, large = (smf.wls(text, WAGES, weights=WAGES["education"]).fit() for text in (SMALL, MIDDLE))
    result = phifit.compare([loaded(SMALL), loaded(MIDDLE)])
    assert_allclose(list(result.aic.values()), [small.aic + 2, large.aic + 2])
    assert result.nested_tests[0].statistic == pytest.approx(large.compare_f_test(small)[0])
    assert phifit.compare([loaded(x, cluster="industry") for x in (SMALL, MIDDLE)]).aic is None


@pytest.mark.parametrize("options", [{"se": "HC3"}, {"cluster": "industry"}, {"loss": "huber"}])
def test_loaded_fits_have_the_wald_test_of_fits_with_rows(options):
    fits = [phifit.fit(text, WAGES, **options) for text in (SMALL, MIDDLE)]
    (test,) = phifit.compare(pickle.loads(pickle.dumps(fits))).nested_tests
    assert test.test == "Wald" and (test,) == phifit.compare(fits).nested_tests


@pytest.mark.parametrize(
    ("large", "data"),
    [
        ("y ~ education + union + offset(experience)", WAGES),
        ("y ~ experience + union", WAGES),
        ("y ~ education + union", WAGES.assign(education=WAGES["experience"])),
    ],
)
def test_loaded_fits_that_may_not_be_nested_have_no_test_and_say_why(large, data):
    fits = [phifit.fit("y ~ education", WAGES, se="HC3"), phifit.fit(large, data, se="HC3")]
    result = phifit.compare(pickle.loads(pickle.dumps(fits)))
    assert not result.nested_tests and result.notes[0].code in ("untested_without_rows", "not_comparable")


def test_equally_many_holes_in_different_rows_are_told_apart():
    data = WAGES.astype({"union": float, "experience": float})
    data.loc[0, "union"] = data.loc[1, "experience"] = np.nan
    result = phifit.compare(["y ~ union", "y ~ experience"], data)
    assert result.aic is None and 'where="notna(experience) and notna(union)"' in result.notes[0]
    shared = phifit.compare(["y ~ union", "y ~ experience"], data, where="notna(experience) and notna(union)")
    assert rows_of(shared)["n"] == ["398"] * 2 and len(shared.aic) == 2


def test_a_coefficient_that_an_offset_fixes_is_not_tested_against_zero():
    models = ["y ~ union + offset(0.1*education)", "y ~ union + education"]
    t = smf.ols(models[1], WAGES).fit().t_test("education = 0.1").tvalue.item()
    assert phifit.compare(models, WAGES).nested_tests[0].statistic == pytest.approx(t**2)
    assert not phifit.compare(models, WAGES, se="HC1").nested_tests


def test_an_equation_is_tested_against_the_line_within_it():
    fits = [phifit.fit(text, WAGES) for text in ("wage ~ education", "wage = a + b*education**c")]
    small, large = (fit.objective for fit in fits)
    assert phifit.compare(fits).nested_tests[0].statistic == pytest.approx((small - large) / (large / 397))


def test_absorbed_categories_are_named_and_tested_as_their_columns_are():
    models = ["y ~ education", "y ~ education | industry", "y ~ education + union | industry"]
    result = phifit.compare(models, WAGES, se="classical")
    assert rows_of(result)["industry"] == ["", "absorbed", "absorbed"]
    within = WAGES[["y", "education"]] - WAGES.groupby("industry")[["y", "education"]].transform("mean")
    assert rows_of(result)["within R²"][:2] == ["", f"{within.corr().iloc[0, 1] ** 2:.3f}"]
    spelt = phifit.compare([text.replace("|", "+") for text in models], WAGES)
    assert_allclose(result.tests()[["statistic", "df1", "df2"]], spelt.tests()[["statistic", "df1", "df2"]])
    assert result.aic == pytest.approx(spelt.aic)
    assert not phifit.compare(["y ~ union", models[1]], WAGES, se="classical").nested_tests


def test_a_category_of_very_many_levels_has_its_line():
    rng = np.random.default_rng(0)
    data = {"firm": np.arange(4000) % 1000, "t": rng.normal(size=4000), "y": rng.normal(size=4000)}
    rows = rows_of(phifit.compare(["y ~ t", "y ~ C(firm) + t"], data))
    assert list(rows)[:5] == ["Intercept", "Intercept+", "t", "t+", "C(firm)"] and rows["C(firm)"] == [
        "",
        "yes",
    ]


def test_terms_choose_order_and_name_the_rows(tmp_path):
    terms = {"union": "Member", "education": "School"}
    result = phifit.compare({"Short": SMALL, "Long": LARGE}, WAGES, terms=terms)
    assert list(rows_of(result))[:5] == ["Member", "Member+", "School", "School+", "industry"]
    assert list(result.table()["term"]) == list(terms) and list(result.table()) == ["term", "Short", "Long"]
    assert "industry[T.Retail]" in rows_of(phifit.compare([LARGE], WAGES, terms="industry"))
    result.save(tmp_path / "table.json")
    loaded = phifit.load(tmp_path / "table.json")
    assert loaded.summary("latex") == result.summary("latex") and loaded.tests().equals(result.tests())
    assert_allclose(loaded.predict(WAGES)[:, 1], smf.ols(LARGE, WAGES).fit().fittedvalues)
    assert json.loads(json.dumps(loaded.to_dict()))["tests"][0]["against"] == "Short"


def test_models_of_different_responses_have_a_report(tmp_path):
    phifit.compare([SMALL, "wage ~ education"], WAGES).report(tmp_path / "report.html")
    assert "differ in their responses" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: phifit.compare(fit, fit), "as a list"),
        (lambda fit: phifit.compare([]), "as a list"),
        (lambda fit: phifit.compare([fit, fit], se="HC3"), "se has no effect"),
        (lambda fit: phifit.compare([fit, fit], WAGES), "data has no effect"),
        (lambda fit: phifit.compare([fit, 3]), "one fit with coefficients"),
        (lambda fit: phifit.compare([fit], terms=["educaton"]), 'Did you mean "education"'),
        (lambda fit: phifit.compare([SMALL, MIDDLE]), "data is missing"),
        (lambda fit: phifit.compare(SMALL, WAGES, loss="l1"), "one loss for a list"),
        (lambda fit: phifit.compare([fit, fit]).outliers(), "of its own"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(phifit.PhifitError, match=message):
        call(phifit.fit(SMALL, WAGES))
