"""How well `fit_kernel` predicts held-out rows with its defaults, and how often its intervals cover them.

    python benchmarks/kernel_study.py [FILE.csv ...]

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


if __name__ == "__main__":
    given = [(Path(path).stem, pd.read_csv(path)) for path in sys.argv[1:]]
    with threadpool_limits(1):
        found = pd.DataFrame([study(*each) for each in given or usual_tables()])
    print(found.to_string(index=False, float_format="{:.4g}".format))
    print(f"Error over boosting's, geometric mean: {np.exp(np.log(found.error / found.boosting).mean()):.3f}")
