"""Equations. phifit gets no start, and the peer a good one."""

import json
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import Case, Timed
from scipy.optimize import curve_fit
from suites.command import output

import phifit

#: The peers stop at their default tolerances.
TOLERANCE = 1e-4
LOGISTIC = "y = logistic4(x)"


def logistic(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def biexponential(x, amplitude1, rate1, amplitude2, rate2):
    return amplitude1 * np.exp(-rate1 * x) + amplitude2 * np.exp(-rate2 * x)


def plate(doses, replicates, groups=1):
    """Dose-response curves, each with its own EC50."""
    rng = np.random.default_rng(1)
    x = np.tile(np.geomspace(0.03, 300, doses).repeat(replicates), (groups, 1))
    ec50 = 4 * np.exp(rng.uniform(-1, 1, (groups, 1)))
    return x, logistic(x, 0.1, 2.4, ec50, 1.1) + 0.05 * rng.standard_normal(x.shape)


def many_rows(curve, truth, equation):
    rng = np.random.default_rng(1)
    x = np.exp(rng.uniform(np.log(0.03), np.log(30), 1_000_000))
    y = curve(x, *truth) + 0.05 * rng.standard_normal(len(x))
    peers = {"curve_fit": lambda: curve_fit(curve, x, y, 1.2 * np.array(truth))[0]}
    return lambda: phifit.fit(equation, {"x": x, "y": y}).coef, peers


def many_groups():
    x, y = plate(8, 3, 10_000)
    data = {"g": np.arange(len(x)).repeat(x.shape[1]), "x": x.ravel(), "y": y.ravel()}

    def loop():
        return [curve_fit(logistic, *rows, [0, 2.5, 4, 1])[0] for rows in zip(x, y, strict=True)]

    return lambda: phifit.fit_groups(LOGISTIC, data, by="g").coef, {"a loop of curve_fit": loop}


def few_rows():
    import lmfit

    (x,), (y,) = plate(8, 2)
    model = lmfit.Model(logistic)
    start = model.make_params(bottom=0, top=2.5, ec50=4, hill=1)

    def ours():
        fit = phifit.fit(LOGISTIC, {"x": x, "y": y})
        return np.r_[fit.coef, fit.se]

    def theirs():
        found = model.fit(y, start, x=x).params.values()
        return [each.value for each in found] + [each.stderr for each in found]

    return ours, {"lmfit": theirs}


def first_command():
    (x,), (y,) = plate(8, 2)

    def ours():
        with tempfile.TemporaryDirectory() as folder:
            path, plot, saved = (Path(folder, name) for name in ("plate.csv", "plate.png", "plate.json"))
            np.savetxt(path, np.c_[x, y], delimiter=",", header="x,y", comments="")
            start = time.perf_counter()
            command = ["-m", "phifit", "fit", path, LOGISTIC, "--json", "--plot", plot, "--save", saved]
            coef = json.loads(output(*command, NUMBA_CACHE_DIR=folder))["coef"]
            return Timed([*coef.values()], time.perf_counter() - start)

    return ours, {"the limit": lambda: Timed(curve_fit(logistic, x, y, [0, 2.5, 4, 1])[0], 6.0)}


def cases() -> Iterator[Case]:
    for name, curve, truth, equation in (
        ("4-parameter logistic", logistic, [0.1, 2.4, 1.5, 1.1], LOGISTIC),
        ("Bi-exponential", biexponential, [1, 0.2, 2, 2], "y = biexponential(x)"),
    ):
        yield Case(f"{name}, 1M rows", partial(many_rows, curve, truth, equation), 10, TOLERANCE)
    yield Case("10,000 dose-response curves of 24 rows", many_groups, 10, TOLERANCE)
    yield Case("A logistic curve with standard errors, 16 rows", few_rows, 1, TOLERANCE)
    yield Case("The very first command, with a picture", first_command, 1, TOLERANCE)
