"""Large files beside reading them with Polars, and a Dask cluster beside dask-ml."""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
from distributed import Client, LocalCluster, wait
from harness import Case, linear_data

import phifit


def beside_scan(path, loss):
    """The scan fits nothing, so the answer compared is the number of rows."""
    scan = pl.scan_csv if path.suffix == ".csv" else pl.scan_parquet
    peers = {
        "Polars, summing each column": lambda: scan(path).select(pl.len(), pl.all().sum()).collect()[0, 0]
    }
    return lambda: phifit.fit("y ~ .", path, loss=loss, se="auto" if loss == "l2" else None).n, peers


def beside_reading_first(path, loss):
    return lambda: phifit.fit("y ~ .", path, loss=loss).se, {
        "phifit, after read_parquet": lambda: phifit.fit("y ~ .", pl.read_parquet(path), loss=loss).se
    }


def beside_dask_ml(n):
    from dask_ml.linear_model import LinearRegression

    X = da.random.default_rng(1).standard_normal((n, 10), chunks=(n // 8, 10)).persist()
    y = (
        1 + X @ np.linspace(-1, 1, 10) + da.random.default_rng(2).standard_normal(n, chunks=n // 8)
    ).persist()
    wait([X, y])

    def peer(solver):
        model = LinearRegression(solver=solver, C=1e12).fit(X, y)
        return np.r_[model.intercept_, model.coef_]

    return lambda: phifit.fit(X, y).coef, {
        f"dask-ml {name}": partial(peer, name) for name in ("admm", "lbfgs", "newton")
    }


def cases():
    with tempfile.TemporaryDirectory() as folder:
        X, y = linear_data(5_000_000, 10)
        pl.DataFrame(X).with_columns(y=y).write_csv(path := Path(folder, "data.csv"), float_precision=5)
        del X, y
        yield Case("L2, CSV of 5M×10", partial(beside_scan, path, "l2"), 1 / 1.5)
        yield Case("L1, CSV of 5M×10", partial(beside_scan, path, "l1"), 1 / 3)
        path.unlink()
        X, y = linear_data(10**7, 10)
        frame = pl.DataFrame(X).with_columns(y=y)
        frame.write_parquet(path := Path(folder, "data.parquet"))
        frame.write_parquet(snappy := Path(folder, "snappy.parquet"), compression="snappy", use_pyarrow=True)
        del X, y, frame
        yield Case("L2, Parquet of 10M×10", partial(beside_scan, path, "l2"), 1 / 1.25)
        yield Case("L2, the same as pandas writes it", partial(beside_scan, snappy, "l2"), 1 / 1.25)
        for name in "L1", "Huber", "MM":
            yield Case(
                f"{name}, Parquet of 10M×10",
                partial(beside_reading_first, path, name.lower()),
                1 / 1.25,
                1e-3,
            )
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        yield Case("L2, Dask arrays of 10M×10", partial(beside_dask_ml, 10**7), 5, 1e-3)
