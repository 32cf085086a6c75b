"""How well `fit_kernel` predicts held-out rows with its defaults, and how often its intervals cover them.

    python benchmarks/kernel_study.py [FILE.csv ... | clumps]

Without files it uses data that statsmodels and scikit-learn bundle, and simulations. A file has inputs, a
column y, and perhaps y_clean to be scored against. Every fifth row is held out; under 600 rows, each fifth
in turn.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from statsmodels import datasets as bundled
from threadpoolctl import threadpool_limits

import phifit

MOST_JUDGED = 2_000


def usual_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    X, y = datasets.load_diabetes(return_X_y=True)
    yield "diabetes", pd.DataFrame(X).assign(y=y)
    for name in "anes96", "engel", "fair", "grunfeld", "statecrime", "sunspots":
        data = getattr(bundled, name).load_pandas()
        X, y = (data.data[["YEAR"]], data.endog) if name == "sunspots" else (data.exog, data.endog)
        table = pd.get_dummies(X, drop_first=True, dtype=float).assign(y=y.to_numpy())
        yield name, table.sample(frac=1, random_state=0)
    for name, make, noise in (
        ("friedman2", datasets.make_friedman2, 125),
        ("friedman3", datasets.make_friedman3, 0.1),
    ):
        (X, y), rng = make(1_000, random_state=0), np.random.default_rng(0)
        table = pd.DataFrame(X).assign(y=y + noise * rng.standard_normal(len(y)), y_clean=y)
        yield name, table
        yield f"{name}_irrelevant", table.assign(**{f"z{k}": rng.standard_normal(len(y)) for k in range(5)})
        shifts = (rng.random(len(y)) < 0.05) * rng.choice([-1, 1], len(y)) * rng.uniform(5, 10, len(y))
        yield f"{name}_outliers", table.assign(y=table["y"] + y.std() * shifts)


def study(name: str, table: pd.DataFrame) -> dict[str, object]:
    """Tables that are named for their outliers are fitted with robust losses."""
    y, truth = table["y"].to_numpy(float), table.get("y_clean", table["y"]).to_numpy(float)
    X, robust = table.drop(columns=["y", "y_clean"], errors="ignore").to_numpy(float), "outliers" in name
    errors, boosted, covered, scores, seconds = [], [], [], [], []
    for fold in range(5 if len(y) < 600 else 1):
        out = np.arange(len(y)) % 5 == fold
        start = process_time()
        fit = phifit.fit_kernel(X[~out], y[~out], loss="huber" if robust else "l2", threads=1)
        errors.append(fit.predict(X[out]) - truth[out])
        seconds.append(process_time() - start)
        judged = np.flatnonzero(out)[:: -(-out.sum() // MOST_JUDGED)]
        _, lower, upper = fit.interval(X[judged], "prediction").to_numpy().T
        covered.append((lower <= y[judged]) & (y[judged] <= upper))
        scores.append(fit.tuning.score)
        peer = HistGradientBoostingRegressor(
            loss="absolute_error" if robust else "squared_error", random_state=0
        )
        boosted.append(peer.fit(X[~out], y[~out]).predict(X[out]) - truth[out])
    ours, theirs = (np.sqrt(np.mean(np.square(np.concatenate(each)))) for each in (errors, boosted))
    return {
        "data": name,
        "rows": len(y),
        "kernel": fit.kernel,
        "error": ours,
        "boosting": theirs,
        "reported": np.nan if "y_clean" in table else np.mean(scores),
        "coverage": np.concatenate(covered).mean(),
        "seconds": np.median(seconds),
    }


def clumps(runs: int = 20) -> None:
    """Rows scatter about random centres and share their noise. The error is between the rows.

    It is given over that of a fit to the true clumps' means, which no fit to the rows can know.
    """
    for inputs, count, size, scatter in (
        (1, 150, 2, 0.001),
        (1, 80, 4, 0.003),
        (1, 40, 8, 0.003),
        (1, 80, 4, 0.01),
        (2, 100, 4, 0.02),
    ):
        errors = []
        for seed in range(runs):
            rng = np.random.default_rng([seed, 3])
            X = rng.random((count, 1, inputs)) + rng.normal(0, scatter, (count, size, inputs))
            rows, new = X.reshape(-1, inputs), rng.random((500, inputs))
            waves = np.vstack([rows, new]) @ rng.normal(0, 6 / inputs**0.5, (inputs, 4)) + rng.uniform(
                0, 7, 4
            )
            values, truth = np.split(2 * np.sin(waves).sum(axis=1), [len(rows)])
            y = values.reshape(count, size) + rng.normal(size=(count, 1)) + rng.normal(0, 0.1, (count, size))
            fits = phifit.fit_kernel(rows, y.ravel()), phifit.fit_kernel(X.mean(axis=1), y.mean(axis=1))
            errors.append([np.sqrt(np.mean(np.square(fit.predict(new) - truth))) for fit in fits])
        ratio = np.divide(*np.mean(errors, axis=0))
        print(f"{count} clumps of {size} in {inputs} inputs, scattered by {scatter}: {ratio:.2f}")


if sys.argv[1:] == ["clumps"]:
    clumps()
elif __name__ == "__main__":
    given = [(Path(path).stem, pd.read_csv(path)) for path in sys.argv[1:]]
    with threadpool_limits(1):
        found = pd.DataFrame([study(*each) for each in given or usual_tables()])
    print(found.to_string(index=False, float_format="{:.4g}".format))
    print(f"Error over boosting's, geometric mean: {np.exp(np.log(found.error / found.boosting).mean()):.3f}")
