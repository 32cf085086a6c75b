"""Summaries in Markdown and LaTeX, folded categories, and the digits of what is meant to be read."""

import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import phifit
from phifit.display.formatting import measured

RNG = np.random.default_rng(3)
YEAR, SIZE = RNG.uniform(1990, 2020, 600), 600
DATA = pd.DataFrame(
    {"year": YEAR, "x": YEAR - 1989, "t": RNG.integers(0, 2, SIZE), "g": np.arange(SIZE) % 31}
)
DATA["firm"] = "f" + DATA["g"].astype(str)
DATA["y"] = 50 + DATA["t"] + ((YEAR - 2000) / 10) ** 3 + RNG.normal(0, 0.02, SIZE)
DATA["z"] = DATA["t"] + 0.01 * DATA["g"] + RNG.normal(size=SIZE)
LABELS = ["R&D_100%", "*a* _b_ `c`", "[d](e) <i>f</i>", "#$g$~h~^\\{}", '|--"', "β ± σ² 温", "www.a.b &amp;"]


def awkward():
    data = DATA.assign(g=[LABELS[k % len(LABELS)] for k in range(SIZE)])
    terms = {"t": "[t]", "x": "*x", "g": "g"}
    return phifit.compare({"1. A_1 & 5%": "z ~ t + x", "# B": "z ~ t + x + g"}, data, terms=terms)


def test_markdown_shows_users_text_as_it_is():
    result = awkward()
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(result.summary("markdown"))
    assert set(re.findall(r"<(\w+)", page)) <= {
        "p",
        "strong",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    shown = [unescape(text) for text in re.findall(r"<td[^>]*>(.*?)</td>", page)]
    assert shown == [cell for row in result.outline(30).listings[0].rows() for cell in row]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX")
def test_latex_compiles_with_no_package(tmp_path):
    body = awkward().summary("latex", title="50% of R&D") + phifit.fit("y ~ x + firm", DATA).summary("latex")
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], cwd=tmp_path, text=True)
    assert all(part in text for part in ("50% of R&D", "[t]", "*x", "<i>f</i>", "100%", "[U+6E29]"))


def test_an_unknown_style_and_a_report_that_would_not_open_are_refused(tmp_path):
    fit = phifit.fit("y ~ x", DATA)
    with pytest.raises(phifit.PhifitError, match='Did you mean "latex"'):
        fit.summary("latx")
    with pytest.raises(phifit.PhifitError, match="web page"):
        fit.report(tmp_path / "fit.pdf")


@pytest.mark.parametrize("model", ["z ~ firm + t", "z ~ firm + t - 1", "z = firm_level[firm] + b*t"])
def test_a_long_category_is_one_line_with_its_joint_test(model):
    estimates, categories = phifit.fit(model, DATA).outline(30).listings
    f, p, _ = smf.ols("z ~ firm + t", DATA).fit().compare_f_test(smf.ols("z ~ t", DATA).fit())
    assert estimates.rows()[-1][0] in ("t", "b") and len(estimates.rows()) <= 2
    assert categories.rows()[0][2:] == (f"{f:.3g}", f"{p:.3f}")


def test_sets_of_fits_fold_too_and_a_category_alone_does_not():
    quantiles = phifit.fit_quantiles("z ~ firm + t", DATA, [0.4, 0.6], se=None)
    assert "\nt " in repr(quantiles) and "without those of firm" in repr(quantiles)
    assert "firm[T.f1]" in repr(phifit.fit("z ~ firm", DATA))


@settings(derandomize=True)
@given(st.floats(-1e6, 1e6), st.floats(1e-4, 1e4), st.integers(-30, 30))
def test_a_number_is_within_a_twentieth_of_its_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    assert abs(float(measured(value, error)) - value) <= 0.0503 * error
    assert len(re.sub(r"e.*|\.", "", measured(error, error)).strip("0")) <= 2


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ poly(year, 4) + t", {}),
        ("y ~ year + I(year**2) + I(year**3) + t", {}),
        ("y ~ poly(x, 3)*t", {"weights": "1/x**4"}),
        ("y ~ poly(x, 3) + t", {"cluster": "t"}),
        ("y ~ bs(year, 7) + t + C(g)", {}),
        ("y ~ s(year) + t", {}),
        ("y ~ rbf(x, 8) + fourier(year, 1, period=7) + t", {}),
        ("y = a + b*t + c*(year - d)**3", {}),
    ],
)
def test_a_rounded_equation_reproduces_the_curve(model, options):
    fit = phifit.fit(model, DATA, **options)
    text = fit.equation(rounded=True).partition(" = ")[2]
    code = re.sub(r' = "(\d+)"', r" == \1", text).replace("^", "**").replace("[", "(1.0*(").replace("]", "))")
    values = eval(code, vars(np).copy(), dict(DATA))
    band = fit.interval(DATA, level=0.68)
    assert (np.abs(values - band["fit"]) < 0.2 * (band["upper"] - band["fit"])).all()
    assert len(text) < 0.85 * len(fit.equation()) and fit.equation("sql", rounded=True) == fit.equation("sql")


@pytest.mark.parametrize("others", ["t", "t + C(h)"])
def test_an_eliminated_category_has_its_joint_test(others):
    rng, rows = np.random.default_rng(0), np.arange(1240)
    data = pd.DataFrame({"g": rows % 310, "h": rng.integers(0, 55, 1240), "t": rng.normal(size=1240)})
    data["y"] = data["t"] + rng.normal(size=1240)
    fit = phifit.fit(f"y ~ {others} + C(g)", data)
    assert fit.model.design.absorbed and "within" not in fit.summary()
    f, p, _ = smf.ols(fit.formula, data).fit().compare_f_test(smf.ols(f"y ~ {others}", data).fit())
    assert re.search(rf"C\(g\) +309 +{f:.3g} +{p:.3f}", fit.summary())


def test_a_moment_is_shown_as_a_date():
    days = np.arange(60.0)
    noise = np.random.default_rng(0).normal(0, 0.05, 60)
    data = {"t": np.datetime64("2024-01-01") + np.arange(60), "y": np.exp(-((days - 30.5) ** 2) / 50) + noise}
    fit, data["g"] = phifit.fit("y = gaussian(t)", data), np.arange(60) % 2
    assert re.search(r"centre +2024-01-31T\d\d:\d\d +0\.\d+ d .*2024-01-31T.*2024-01-31T", fit.summary())
    for result in phifit.compare([fit, fit]), phifit.fit_groups(fit.formula, data, by="g"):
        table = result.summary().partition("Notes")[0]
        assert "2024-01-31T" in table and "19753" not in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_long_table_stays_on_its_pages(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 46))).add_prefix("x_")
    models = ["x_0~" + "+".join(data.columns[1:size]) for size in (5, 46)]
    table = phifit.compare(models, data, terms=data.columns[1:]).summary("latex")
    assert all(f"x\\_{k} &" in table for k in range(1, 46))
    page = rf"\documentclass[12pt]{{article}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "t.tex").write_text(page, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=tmp_path, capture_output=True, check=True)
    assert b"too large" not in done.stdout and b"Overfull" not in done.stdout
