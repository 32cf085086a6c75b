"""How equations fare under other losses, under outliers and on flat data.

python benchmarks/outcome_study.py losses outliers flat coverage
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
from scipy.optimize import differential_evolution, minimize

import phifit

#: An equation, its function, true parameters, a box that holds every sensible optimum, and the inputs.
FAMILIES = {
    "a*exp(-b*x) + c": (
        lambda x, a, b, c: a * np.exp(-b * x) + c,
        [3, 0.6, 1],
        [(-20, 20), (-1, 8), (-20, 20)],
    ),
    "a + (b - a)/(1 + (c/x)**d)": (
        lambda x, a, b, c, d: a + (b - a) / (1 + (c / x) ** d),
        [0.5, 4, 3, 2],
        [(-10, 10), (-10, 10), (0.05, 40), (0.1, 20)],
    ),
    "a*exp(-((x - b)/c)**2) + d": (
        lambda x, a, b, c, d: a * np.exp(-(((x - b) / c) ** 2)) + d,
        [3, 4, 1.2, 1],
        [(-20, 20), (0, 10), (0.1, 10), (-10, 10)],
    ),
    "a*sin(b*x + c)": (lambda x, a, b, c: a * np.sin(b * x + c), [2, 1.7, 1], [(0, 10), (0.05, 8), (-4, 4)]),
    "a*x/(b + x)": (lambda x, a, b: a * x / (b + x), [4, 1.5], [(-20, 20), (0, 30)]),
    "a + b*x + c*maximum(x - d, 0)": (
        lambda x, a, b, c, d: a + b * x + c * np.maximum(x - d, 0),
        [1, 0.8, -1.3, 4],
        [(-10, 10), (-5, 5), (-10, 10), (0.3, 9.7)],
    ),
}
LOSSES = {
    "l1": lambda r, scale: np.abs(r).sum(axis=0),
    "q0.85": lambda r, scale: (r * (0.85 - (r < 0))).sum(axis=0),
    "linf": lambda r, scale: np.abs(r).max(axis=0),
    "l1.3": lambda r, scale: (np.abs(r) ** 1.3).sum(axis=0),
    "l4": lambda r, scale: (r**4).sum(axis=0),
    "e0.9": lambda r, scale: (r * r * np.abs(0.9 - (r < 0))).sum(axis=0),
    "huber": lambda r, scale: np.where(
        np.abs(r) < 1.345 * scale, r * r / 2, 1.345 * scale * (np.abs(r) - 0.6725 * scale)
    ).sum(axis=0),
}


def losses(repeats: int = 4) -> None:
    """Each fit's loss beside that of differential evolution, polished by Nelder-Mead."""
    for name, loss in LOSSES.items():
        verdicts, spent = Counter[str](), 0.0
        for number, (text, (curve, truth, box)) in enumerate(list(FAMILIES.items()) * repeats):
            rng = np.random.default_rng(number)
            x = np.sort(rng.uniform(0.1, 10, 40))
            y = curve(x, *truth) + 0.15 * rng.standard_t(3, x.size)
            start = time.process_time()
            try:
                fit = phifit.fit(f"y = {text}", {"x": x, "y": y}, loss=name, se=None)
            except phifit.PhifitError as error:
                verdicts[error.code] += 1
                print(" ", name, text, number, error)
                continue
            spent += time.process_time() - start

            def total(theta, x=x, y=y, curve=curve, loss=loss, scale=fit.scale):
                return loss(y[:, None] - curve(x[:, None], *theta.reshape(len(theta), -1)), scale)

            found = differential_evolution(
                total,
                box,
                seed=0,
                popsize=30,
                tol=1e-6,
                maxiter=400,
                vectorized=True,
                updating="deferred",
                polish=False,
            )
            best = minimize(
                lambda theta: total(theta)[0],
                found.x,
                method="Nelder-Mead",
                options={"xatol": 1e-10, "fatol": 1e-13},
            ).fun
            excess = loss(y - fit.predict({"x": x}), fit.scale) / best - 1
            verdicts["at the optimum" if excess < 1e-7 else "above it"] += 1
            if excess >= 1e-7:
                print(" ", name, text, number, f"{excess:.1e}", fit.coef, found.x)
        print(f"{name:6} {dict(verdicts)}, {spent / verdicts.total() * 1e3:.0f} ms a fit")


def outliers(repeats: int = 100) -> None:
    """A 48-row dose response, of which a quarter is spoilt. It is recovered if the curve is within 3σ."""
    dose, noise = np.geomspace(0.01, 100, 12).repeat(4), 3.0
    truth = 5 + 95 / (1 + (1 / dose) ** 1.2)
    spoilers = {
        "shifted either way": lambda rng, y: y + rng.choice([-1, 1], 12) * rng.uniform(25, 80, 12),
        "shifted up": lambda rng, y: y + rng.uniform(25, 80, 12),
        "replaced at random": lambda rng, y: rng.uniform(-50, 200, 12),
        "zeroed": lambda rng, y: rng.normal(0, 1, 12),
    }
    for name, spoil in spoilers.items():
        recovered, start = Counter[str](), time.process_time()
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            y, spoilt = truth + rng.normal(0, noise, 48), rng.choice(48, 12, replace=False)
            y[spoilt] = spoil(rng, y[spoilt])
            for loss in "mm", "l2":
                fit = phifit.fit("y = logistic4(x)", {"x": dose, "y": y}, loss=loss, se=None)
                recovered[loss] += int(np.abs(fit.predict({"x": dose}) - truth).max() < 3 * noise)
        spent = (time.process_time() - start) / repeats
        print(f"{name:20} {dict(recovered)} of {repeats}, {spent * 1e3:.0f} ms a fit")


def flat(count: int = 1000) -> None:
    """Groups of 24 rows with no response, together and one by one."""
    dose, rng = np.geomspace(0.01, 100, 8).repeat(3), np.random.default_rng(0)
    y = rng.normal(50, 3, (count, 24))
    data = {"g": np.arange(count).repeat(24), "x": np.tile(dose, count), "y": y.ravel()}
    start = time.process_time()
    groups = phifit.fit_groups("y = logistic4(x)", data, by="g", threads=1)
    spent, table = time.process_time() - start, groups.table().filter(term="ec50")
    finite, open_ = (table["upper"] - table["lower"]).is_finite().to_numpy(), np.isnan(groups.coef[:, 2])
    shares = "{:.1%} with no EC50, {:.1%} with a finite interval".format
    print(f"together: {shares(open_.mean(), finite.mean())}; {len(groups.failures)} failed; {spent:.2f} s")
    tables = [phifit.fit("y = logistic4(x)", {"x": dose, "y": one}).columns() for one in y]
    known = np.isfinite([[one[name][2] for name in ("estimate", "lower", "upper")] for one in tables])
    agreed = np.mean(known[:, 0] != open_)
    print(f"alone: {shares(1 - known[:, 0].mean(), known.all(axis=1).mean())}; {agreed:.1%} agree")


def coverage(repeats: int = 1000) -> None:
    """How often 95% intervals hold the truth, on 10 rows of a Michaelis-Menten curve far from saturation."""
    x, truth, held = np.linspace(0.2, 2, 10), np.array([5.0, 3.0]), np.zeros((2, 2))
    for seed in range(repeats):
        y = 5 * x / (3 + x) + np.random.default_rng(seed).normal(0, 0.12, 10)
        fit = phifit.fit("y = michaelis_menten(x)", {"x": x, "y": y}, constraints="km >= 0")
        table = fit.columns()
        held[0] += ~((table["lower"] > truth) | (truth > table["upper"]))
        held[1] += ~(np.abs(fit.coef - truth) > 2.306 * fit.se)
    print(f"vmax, km: profile {held[0] / repeats}, plain {held[1] / repeats}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", phifit.PhifitWarning)
    for study in losses, outliers, flat, coverage:
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            study()
