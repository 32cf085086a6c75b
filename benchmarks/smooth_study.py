"""The accuracy of `s()`, the coverage of its bands and slopes, and the size of its test.

    python benchmarks/smooth_study.py [curves] [real] [tests] [slopes] [gaps]

The curves and the real sets are read from the shared folder beside the checkout.
"""

import json
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import phifit

SHARED = Path(__file__).resolve().parents[2] / "shared"
ADDITIVE = "y ~ s(x0) + s(x1) + s(x2) + s(x3)"
#: The generator, rows, seeds, formula and loss; and the peer's error.
CURVES = [
    ("gu_wahba", 400, 20, ADDITIVE, "l2", "mgcv gam 0.427"),
    ("gu_wahba", 1_000_000, 3, ADDITIVE, "l2", "mgcv bam 0.0168"),
    ("doppler", 2_000, 5, "y ~ s(x0)", "l2", "mgcv 0.176, sized by hand 0.050"),
    ("skewed", 10_000, 5, ADDITIVE, "q0.9", "qgam 0.202"),
    ("outliers", 2_000, 5, ADDITIVE, "mm", "mgcv scat 0.283"),
    ("rising", 200, 20, 'y ~ s(x0, shape="increasing")', "l2", "scam 0.038"),
]


def curves():
    generators = runpy.run_path(SHARED / "cases/smooths.py")
    for name, n, seeds, formula, loss, peer in CURVES:
        figures = []
        for seed in range(seeds):
            data = generators[name](n, seed)
            band = phifit.fit(formula, data, loss=loss).interval(data)
            fitted, lower, upper = np.asarray(band).T
            figures.append(
                [
                    np.sqrt(np.mean((fitted - data["mu"]) ** 2)),
                    np.mean((lower < data["mu"]) & (data["mu"] < upper)),
                ]
            )
        error, covered = np.mean(figures, axis=0)
        print(f"{name}, {n:,} rows, {loss}: error {error:.4f} ({peer}), 95% bands cover {covered:.1%}")


def real():
    folder, ratios = SHARED / "reference/smooths", []
    for name, case in json.loads((folder / "expected.json").read_text())["cases"].items():
        data, formula = pd.read_csv(folder / case["file"]), case["formula"]
        folds, predicted = np.arange(len(data)) % 10, np.empty(len(data))
        for k in range(10):
            predicted[folds == k] = phifit.fit(formula, data[folds != k], se=None).predict(data[folds == k])
        ratios.append(
            np.sqrt(np.mean((predicted - data[formula.split()[0]]) ** 2)) / case["default"]["cv_rmse"]
        )
        print(f"{name}: held-out error {ratios[-1]:.3f} of mgcv's")
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.3f}")


def tests(runs=2_000):
    """Neither x nor w has an effect, and w is correlated with z, which has."""
    for loss in "l2", "huber", "l1":
        for n in 25, 50, 300:
            p_values, held = [], []
            for seed in range(runs):
                rng = np.random.default_rng(seed)
                (x, z), noise = rng.random((2, n)), rng.normal(0, 0.5, (2, n))
                data = {"x": x, "z": z, "w": rng.normal(2 * z), "y": np.sin(6 * z) + noise[0]}
                fit = phifit.fit("y ~ w + s(x) + s(z)", data, loss=loss)
                p_values.append([fit.test("s(x)").p_value, fit.test("w").p_value])
                if fit.has_interval("prediction"):
                    _, lower, upper = np.asarray(fit.interval(data, "prediction")).T
                    held.append(
                        np.mean((lower < np.sin(6 * z) + noise[1]) & (np.sin(6 * z) + noise[1] < upper))
                    )
            smooth, linear = np.mean(np.array(p_values) < 0.05, axis=0)
            predictions = f"; 95% prediction intervals cover {np.mean(held):.1%}" if held else ""
            print(
                f"{loss}, {n} rows: 5% tests reject {smooth:.1%} for s(x) and {linear:.1%} for w{predictions}"
            )


def slopes(runs=100):
    """Of smooths and of kernels, on 200 rows from 0 to 10: at the first row, inside, and on average."""
    shapes = {
        "log(1 + x)": (np.log1p, lambda x: 1 / (1 + x), 0.2),
        "log(1 + 3x)": (lambda x: np.log1p(3 * x), lambda x: 3 / (1 + 3 * x), 0.3),
        "x/(1 + x)": (lambda x: x / (1 + x), lambda x: (1 + x) ** -2, 0.05),
        "sin(0.6x)": (lambda x: np.sin(0.6 * x), lambda x: 0.6 * np.cos(0.6 * x), 0.3),
        "x/10": (lambda x: x / 10, lambda x: 0.1 + 0 * x, 0.3),
    }
    for fitting, formula in (phifit.fit, "y ~ s(x)"), (phifit.fit_kernel, "y ~ x"):
        for name, (curve, slope, noise) in shapes.items():
            covered, errors = [], []
            for seed in range(runs):
                rng = np.random.default_rng([seed, 1])
                x = rng.uniform(0, 10, 200)
                fit = fitting(formula, {"x": x, "y": curve(x) + rng.normal(0, noise, x.size)})
                at = np.r_[x.min(), 1:10]
                table = np.vstack([np.asarray(fit.slope("x", each)[:, 1:]) for each in (at, None)])
                truth = np.r_[slope(at), slope(x).mean()]
                covered.append((table[:, 2] < truth) & (truth < table[:, 3]))
                errors.append([table[:, 1], table[:, 0] - truth])
            cover, ratios = np.mean(covered, axis=0), np.divide(*np.sqrt(np.mean(np.square(errors), axis=0)))
            print(
                f"{formula}, {name}: cover {cover[0]:.0%} at the end, {cover[1:-1].mean():.0%} inside, "
                f"{cover[-1]:.0%} on average; se over the true error {ratios[0]:.1f}, "
                f"{np.median(ratios[1:-1]):.1f}, {ratios[-1]:.1f}"
            )


def gaps(runs=45):
    """Random sums of waves on 400 rows, with no row in a share of a's range."""
    for formula, across in ("y ~ s(a)", 0), ("y ~ s(a, b)", 3):
        for gap in 0.15, 0.3, 0.5:
            covered = []
            for seed in range(runs):
                rng = np.random.default_rng([seed, 2])
                rates = rng.normal(size=(2, 8)) * [[(4, 10, 18)[seed % 3]], [across]]
                low, rows, new = rng.uniform(0.15, 0.85 - gap), rng.random((400, 2)), rng.random((200, 2))
                rows[:, 0] *= 1 - gap
                rows[:, 0] += gap * (rows[:, 0] > low)
                new[:, 0] = low + gap * new[:, 0]
                values = np.sin(np.vstack([rows, new]) @ rates + rng.uniform(0, 7, 8)).sum(axis=1) / 2
                data = {"a": rows[:, 0], "b": rows[:, 1], "y": values[:400] + rng.normal(0, 0.15, 400)}
                band = phifit.fit(formula, data).interval({"a": new[:, 0], "b": new[:, 1]})
                _, lower, upper = np.asarray(band).T
                covered.append(np.mean((lower < values[400:]) & (values[400:] < upper)))
            print(f"{formula}, a gap of {gap:.0%}: 95% bands cover {np.mean(covered):.0%} in it")


if __name__ == "__main__":
    warnings.simplefilter("ignore", phifit.PhifitWarning)
    for part in (
        one for one in (curves, real, tests, slopes, gaps) if one.__name__ in sys.argv or len(sys.argv) == 1
    ):
        part()
