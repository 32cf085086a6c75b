"""Each job, interface and awkward shape at three sizes, beside the peers that do that job.

A job takes the number of rows and gives (ours, peers). Unless it says otherwise it has five Gaussian
inputs, and answers are coefficients. At 100 rows the peers are scikit-learn and statsmodels alone.
"""

import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import READ, Case, linear_data, r_peer
from scipy.optimize import linprog
from sklearn import linear_model as sk
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures, SplineTransformer
from suites.least_squares import coefficients, normal_equations, polars_ols
from suites.quantile import check_loss, one_level

import phifit
from phifit.sklearn import Regressor

SIZES = {"100": 100, "10k": 10_000, "1M": 1_000_000}
NAMES = list("abcde")
FORMULA = "y ~ " + " + ".join(NAMES)
FOLDER = tempfile.TemporaryDirectory()


def data(n):
    return linear_data(n, len(NAMES), seed=7)


def table(n):
    X, y = data(n)
    return pd.DataFrame(X, columns=NAMES).assign(y=y)


def large(n, **peers):
    return {name.replace("_", " "): peer for name, peer in peers.items()} if n > 100 else {}


def least_squares(change, n):
    """`change` makes the inputs awkward, and may give weights. Peers get float64."""
    X, y, weights = change(*data(n))
    holes = np.isnan(X).any()

    def complete():
        keep = ~np.isnan(X).any(axis=1) if holes else slice(None)
        return np.asarray(X[keep], float), y[keep]

    def lstsq():
        inputs, response = complete()
        X1 = np.column_stack([np.ones(len(response)), inputs])
        root = None if weights is None else np.sqrt(weights)
        return np.linalg.lstsq(*((X1, response) if root is None else (X1 * root[:, None], response * root)))[
            0
        ]

    def statsmodels():
        inputs, response = complete()
        return sm.WLS(response, sm.add_constant(inputs), 1.0 if weights is None else weights).fit().params

    peers = {
        "LinearRegression": lambda: coefficients(sk.LinearRegression().fit(*complete(), weights)),
        "Ridge(cholesky)": lambda: normal_equations(*complete(), weights),
        "statsmodels": statsmodels,
    }
    return lambda: phifit.fit(X, y, weights=weights).coef, peers | large(n, lstsq=lstsq)


def with_holes(X, y):
    X[np.random.default_rng(1).random(X.shape) < 0.01] = np.nan
    return X, y, None


SHAPES = {
    "arrays": lambda X, y: (X, y, None),
    "float32": lambda X, y: (X.astype(np.float32), y, None),
    "Fortran order": lambda X, y: (np.asfortranarray(X), y, None),
    "weights": lambda X, y: (X, y, np.exp(X[:, 0])),
    "missing values": with_holes,
}


def frames(library, n):
    frame = table(n)
    given, polars = (frame if library == "pandas" else pl.from_pandas(frame)), pl.from_pandas(frame)
    peers = {
        "statsmodels": lambda: smf.ols(FORMULA, frame).fit().params,
        "LinearRegression": lambda: coefficients(sk.LinearRegression().fit(given[NAMES], given["y"])),
        "Ridge(cholesky)": lambda: normal_equations(given[NAMES], given["y"]),
    }
    return lambda: phifit.fit(FORMULA, given).coef, peers | large(n, polars_ols=partial(polars_ols, polars))


def estimator(n):
    X, y = data(n)
    peers = {
        "LinearRegression": lambda: coefficients(sk.LinearRegression().fit(X, y)),
        "Ridge(cholesky)": partial(normal_equations, X, y),
    }
    return lambda: coefficients(Regressor().fit(X, y)), peers


def command(n):
    table(n).to_csv(path := Path(FOLDER.name, "data.csv"), index=False)
    script = "import pandas, statsmodels.formula.api as s; "
    script += f"f = s.ols({FORMULA!r}, pandas.read_csv({str(path)!r})).fit()"

    def printed(*arguments):
        return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout

    def intercept(text):
        return next(float(line.split()[1]) for line in text.splitlines() if line.startswith("Intercept"))

    peers = {"statsmodels script": lambda: intercept(printed("-c", script + "; print(f.summary())"))}
    return lambda: intercept(printed("-m", "phifit", "fit", path, FORMULA)), peers


def categories(n):
    rng, levels = np.random.default_rng(2), min(500, n // 10)
    codes, frame = rng.permutation(np.arange(n) % levels), table(n)
    frame = frame.assign(g=pd.Series(codes).map("g{}".format), y=frame.y + rng.normal(size=levels)[codes])

    def one_hot():
        dummies = OneHotEncoder(drop="first").fit_transform(frame[["g"]])
        inputs = scipy.sparse.hstack([frame[NAMES].to_numpy(), dummies], format="csr")
        return sk.LinearRegression(tol=1e-9).fit(inputs, frame.y).coef_[:5]

    return lambda: phifit.fit(FORMULA + " + g", frame, se=None).coef[1:6], {
        "sparse LinearRegression": one_hot
    }


def curve(term, features, n):
    X, y = data(n)
    frame, new = (
        pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.sin(y)}),
        np.linspace(-1, 1, 18).reshape(9, 2),
    )
    width = 2 if ", b" in term else 1

    def pipeline():
        return (
            make_pipeline(features, sk.LinearRegression()).fit(X[:, :width], frame.y).predict(new[:, :width])
        )

    return lambda: phifit.fit(f"y ~ {term}", frame).predict({"a": new[:, 0], "b": new[:, 1]}), {
        "scikit-learn": pipeline
    }


def bumps(x):
    return np.exp(-0.5 * (x - np.arange(-3, 4)) ** 2)


CURVES = {
    "poly(a, 4)": PolynomialFeatures(4, include_bias=False),
    "poly(a, b, 3)": PolynomialFeatures(3, include_bias=False),
    "bs(a, 8)": SplineTransformer(7, knots="quantile", include_bias=False),
    "rbf(a, centres=[-3, -2, -1, 0, 1, 2, 3])": FunctionTransformer(bumps),
}


def quantile(tau, change, held, n):
    held[:] = *change(*data(n)), tau
    ours, peers = one_level(*held)
    return ours, {
        name: peer for name, peer in peers.items() if n > 100 or name in ("statsmodels", "scikit-learn")
    }


RESPONSES = {
    "L1, heavy tails": (0.5, lambda X, y: (X, y + np.random.default_rng(3).standard_cauchy(y.size))),
    "L1, ties": (0.5, lambda X, y: (X.round(), y.round())),
    "q0.25, skewed inputs": (0.25, lambda X, y: (np.exp(X), y)),
}


def minimax(n):
    X, y = data(n)
    X1, ones = sm.add_constant(X), np.ones((n, 1))

    def highs():
        rows = np.block([[X1, -ones], [-X1, -ones]])
        return linprog(np.eye(7)[-1], rows, np.r_[y, -y], bounds=(None, None)).x[:-1]

    return lambda: phifit.fit(X, y, loss="linf").coef, {"HiGHS": highs}


def robust(loss, n):
    X, y = data(n)
    y[::10] += 8
    X1 = sm.add_constant(X)
    if loss == "mm":
        peers = {
            "R lmrob": r_peer(
                "robustbase", "lmrob.fit(X1, y, lmrob.control(cov = 'none'))$coefficients", X, y
            )
        }
        return lambda: phifit.fit(X, y, loss="mm", se=None).coef, peers
    peers = {"statsmodels": lambda: sm.RLM(y, X1).fit().params}
    peers |= large(n, R_rlm=r_peer("MASS", "rlm(X1, y, acc = 1e-6)$coefficients", X, y))
    return lambda: phifit.fit(X, y, loss=phifit.Huber(scale="mad")).coef, peers


def penalised(name, n):
    X, y = data(n)
    options, peer = {
        "ridge": ({"penalty": phifit.Ridge(0.1, standardize=False)}, sk.Ridge(0.1 * n)),
        "lasso": ({"penalty": phifit.Lasso(0.1, standardize=False)}, sk.Lasso(0.1, tol=1e-8)),
        "elastic net": ({"penalty": phifit.ElasticNet(0.1, standardize=False)}, sk.ElasticNet(0.1, tol=1e-8)),
        "non-negative": ({"constraints": "slopes >= 0", "se": None}, sk.LinearRegression(positive=True)),
    }[name]
    peers = {"scikit-learn": lambda: coefficients(peer.fit(X, y))}
    return lambda: phifit.fit(X, y, **options).coef, peers


def penalised_median(n):
    X, y = data(n)
    call = f"rq.fit.lasso(X1, y, lambda = c(0, rep({0.1 * n}, 5)))$coefficients"
    peer = sk.QuantileRegressor(alpha=0.05)
    peers = large(n, R_lasso=r_peer("quantreg", call, X, y)) or {
        "scikit-learn": lambda: coefficients(peer.fit(X, y))
    }
    return lambda: phifit.fit(X, y, loss="q0.5", penalty=phifit.Lasso(0.05, standardize=False)).coef, peers


def errors(method, n):
    X, y = data(n)
    X1, keys = sm.add_constant(X), np.random.default_rng(4).integers(0, max(20, n // 100), n)
    ours, theirs = {"se": method}, {"cov_type": {"classical": "nonrobust"}.get(method, method)}
    if method == "clustered":
        ours, theirs = {"cluster": keys}, {"cov_type": "cluster", "cov_kwds": {"groups": keys}}
    return lambda: phifit.fit(X, y, **ours).se, {"statsmodels": lambda: sm.OLS(y, X1).fit(**theirs).bse}


def quantile_errors(method, n):
    X, y = data(n)
    fit = f"rq(y ~ X, method = '{'br' if n <= 1000 else 'fn'}')"
    call = f"summary({fit}, se = '{method}')$coefficients[, 2]"
    return lambda: phifit.fit(X, y, loss="l1", se=method).se, {"R summary.rq": r_peer("quantreg", call, X, y)}


def bootstrap(n):
    """The peer is the loop that one would write, with 200 resamples. The errors agree only as estimates."""
    X, y = data(n)
    X1, rng = sm.add_constant(X), np.random.default_rng(5)

    def loop():
        draws = (rng.integers(0, n, n) for _ in range(200))
        return np.std([np.linalg.solve((A := X1[i]).T @ A, y[i] @ A) for i in draws], axis=0)

    return lambda: phifit.fit(X, y, se="bootstrap").se, {"NumPy loop": loop}


def predict(n):
    X, y = data(n)
    fit, peer = phifit.fit(X, y), sk.LinearRegression().fit(X, y)
    return lambda: fit.predict(X), {"LinearRegression": lambda: peer.predict(X)}


def intervals(n):
    frame = table(n)
    fit, peer = phifit.fit(FORMULA, frame), smf.ols(FORMULA, frame).fit()
    peers = {"statsmodels": lambda: peer.get_prediction(frame).conf_int()[:, 0]}
    return lambda: fit.interval(frame)["lower"], peers


def rows(n):
    """Ours also searches for outliers, which the peer does not."""
    X, y = data(n)
    X1 = sm.add_constant(X)

    def influence():
        measures = sm.OLS(y, X1).fit().get_influence()
        return pd.DataFrame({"h": measures.hat_matrix_diag, "r": measures.resid_studentized_internal}).assign(
            cook=measures.cooks_distance[0]
        )["cook"]

    return lambda: phifit.fit(X, y).rows()["cooks_distance"], {"statsmodels": influence}


def plot(n):
    X, y = data(n)
    fit, peer = phifit.fit(X[:, 0], y), sm.OLS(y, sm.add_constant(X[:, 0])).fit()

    def drawn(draw, slope):
        figure = matplotlib.figure.Figure()
        draw(ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")
        return slope

    peers = {
        "statsmodels plot_fit": lambda: drawn(
            partial(sm.graphics.plot_fit, peer, 1, vlines=False), peer.params[1]
        )
    }
    return lambda: drawn(fit.plot, fit.coef[1]), peers


def save_and_load(n):
    frame, path = table(n), Path(FOLDER.name, "model")
    fit, peer = phifit.fit(FORMULA, frame), smf.ols(FORMULA, frame).fit()
    return lambda: fit.save(path) or phifit.load(path).coef, {
        "statsmodels": lambda: peer.save(path) or sm.load(path).params
    }


def jobs():
    """(name, job, options of its case)."""
    for name, change in SHAPES.items():
        yield f"L2, {name}", partial(least_squares, change), {}
    for library in "pandas", "Polars":
        yield f"L2, formula on {library}", partial(frames, library), {}
    yield "L2, estimator", estimator, {}
    yield "L2, command line", command, {"tolerance": 1e-3}
    yield "L2, up to 500 categories", categories, {"tolerance": 1e-5}
    for term, features in CURVES.items():
        yield f"L2, {term.split(', centres')[0].replace('rbf(a', 'rbf')}", partial(curve, term, features), {}
    for name, (tau, change) in RESPONSES.items():
        score = partial(lambda held, coef: check_loss(*held, coef), held := [])
        yield name, partial(quantile, tau, change, held), {"score": score, "minimised": True}
    yield "L∞", minimax, {}
    yield "Huber", partial(robust, "huber"), {"tolerance": 1e-4}
    yield "MM", partial(robust, "mm"), {"tolerance": 1e-4}
    for name in "ridge", "lasso", "elastic net", "non-negative":
        yield f"L2, {name}", partial(penalised, name), {"tolerance": 1e-6}
    yield "Median, lasso", penalised_median, {"tolerance": 1e-4}
    for method in "classical", "HC1", "HC3", "clustered":
        yield f"L2, {method} errors", partial(errors, method), {}
    for method in "nid", "ker":
        yield f"L1, {method} errors", partial(quantile_errors, method), {"tolerance": 0.02}
    yield "L2, bootstrap", bootstrap, {"tolerance": 0.3}
    for job in predict, intervals, rows, plot, save_and_load:
        yield job.__name__.replace("_", " ").capitalize(), job, {}


def with_floor(job, n):
    ours, peers = job(n)
    cells = np.ones(n * (len(NAMES) + 1))
    return ours, peers | ({READ: cells.sum} if n >= 10**6 else {})


def cases():
    for name, job, options in jobs():
        for size, n in SIZES.items():
            yield Case(f"{name}: {size}", partial(with_floor, job, n), 2 if n > 100 else 1, **options)
