"""Sines and cosines of a known period, against mpmath and on calendars."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from equation_runners import in_excel, in_python, in_sqlite
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import phifit


def noise(size, deviation=1.0):
    return np.random.default_rng(0).normal(0, deviation, size)


def uniform(size, high):
    return np.random.default_rng(1).uniform(0, high, size)


@pytest.mark.parametrize(("start", "period"), [(-50, 7.3), (1.7e9, 60), (1.7e9, 0.1)])
def test_columns_keep_their_digits_on_timestamps(start, period):
    x = start + uniform(40, 100)
    fit = phifit.fit(f"y ~ fourier(x, 3, period={period})", {"x": x, "y": noise(40)})
    with mpmath.workdps(40):
        turns = [[2 * k * mpmath.mpf(value) / period for k in (1, 2, 3)] for value in x]
        expected = [[float(wave(t)) for t in row for wave in (mpmath.sinpi, mpmath.cospi)] for row in turns]
    assert_allclose(fit.design(x)[:, 1:], expected, atol=1e-14)
    assert_allclose(in_python(fit.equation("python"), {"x": x}), fit.predict(x), atol=1e-12)


def test_dates_count_in_days_in_every_style():
    days = pd.date_range("2020-01-01", periods=400, freq="3D")
    angle = 2 * np.pi * (days - pd.Timestamp(0)).days.to_numpy() / 365.25
    y = 1 + 2 * np.sin(angle) - 3 * np.cos(2 * angle)
    fit = phifit.fit("y ~ fourier(day, 2, period=365.25)", {"day": days, "y": y})
    assert_allclose(fit.coef, [1, 2, 0, 0, -3], atol=1e-12)
    assert [name.partition(")")[2] for name in fit.names[1:]] == ["[sin1]", "[cos1]", "[sin2]", "[cos2]"]
    assert_allclose(in_sqlite(fit.equation("sql"), {"day": list(map(str, days))}), y, atol=1e-11)
    serial = (days[:5] - pd.Timestamp("1899-12-30")).days.tolist()
    assert_allclose(in_excel(fit.equation("excel"), [serial]), y[:5], atol=1e-11)


@pytest.mark.parametrize(("start", "step"), [(0, 1), (2000, 1 / 12), (1.7e9, 0.1)])
def test_harmonics_that_twelve_seasons_cannot_show_are_redundant(start, step):
    months, y = np.arange(96), noise(96)
    with pytest.warns(phifit.errors.PhifitWarning):
        fit = phifit.fit(f"y ~ fourier(x, 7, period={12 * step})", {"x": start + step * months, "y": y})
    assert [name[-5:-1] for name in np.array(fit.names)[np.isnan(fit.coef)]] == ["sin6", "sin7", "cos7"]
    assert_allclose(
        np.asarray(fit.predict(start + step * months))[:12], y.reshape(8, 12).mean(axis=0), atol=1e-4
    )


@pytest.mark.parametrize("x", [uniform(400, 30), np.arange(480) * np.pi / 12, uniform(400, 9e3)])
def test_auto_finds_the_number_of_harmonics(x):
    y = np.sin(x) + 0.5 * np.cos(3 * x) + noise(x.size, 0.1)
    fit = phifit.fit("y ~ fourier(x, auto, period=2*pi)", {"x": x, "y": y})
    assert len(fit.coef) == 7


@pytest.mark.parametrize(
    "settings", ["2", "2, period=0", "2, period=-1", "2, period=x", "2, period=1/0", "0, period=1"]
)
def test_mistakes_are_refused(settings):
    with pytest.raises(phifit.errors.FormulaError):
        phifit.fit(f"y ~ fourier(x, {settings})", {"x": [1, 2, 3], "y": [1, 2, 3]})


def test_auto_reaches_the_last_cosine_of_a_monthly_pattern():
    months = np.arange(120)
    december = 3.0 * (months % 12 == 11)
    with pytest.warns(phifit.errors.PhifitWarning):
        fit = phifit.fit("y ~ fourier(x, auto, period=12)", {"x": months, "y": december + noise(120, 0.05)})
    assert_allclose(fit.predict(months), december, atol=0.06)


@pytest.mark.parametrize(("start", "period"), [(0, 12), (2000, 1)])
def test_equations_give_numbers_at_the_seasons_that_decide_them(start, period):
    x = start + np.arange(48) * period / 12
    with pytest.warns(phifit.errors.PhifitWarning):
        fit = phifit.fit(f"y ~ fourier(x, 6, period={period})", {"x": x, "y": np.arange(48) % 12})
    new, expected = [*x[13:16].tolist(), start + period / 24], [1, 2, 3, np.nan]
    assert_allclose(in_python(fit.equation("python"), {"x": new}), expected)
    assert_allclose(in_sqlite(fit.equation("sql"), {"x": new}), expected)
    assert_allclose(in_excel(fit.equation("excel"), [new]), expected)


@pytest.mark.parametrize("term", ["fourier(x, 2, period=24)", "fourier(x/24, 2, period=1)"])
def test_a_picture_resolves_every_cycle(term):
    x, ax = np.arange(24.0 * 365), Figure().subplots()
    phifit.fit(f"y ~ {term}", {"x": x, "y": np.sin(np.pi * x / 6) + noise(x.size, 0.1)}).plot(ax=ax)
    drawn = np.interp(x, *max((line.get_xydata() for line in ax.lines), key=len).T)
    assert_allclose(drawn, np.sin(np.pi * x / 6), atol=0.05)
