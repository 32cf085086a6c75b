"""Memory, files and a Dask cluster give the same fits."""

import json
import os
import subprocess
import sys
import time
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import phifit
from phifit import progress
from phifit.data.files import table as files

pytestmark = [pytest.mark.filterwarnings("ignore::phifit.PhifitWarning"), pytest.mark.xdist_group("dask")]
CUTS = [0, 0, 7, 9000, 9000, 31_000, 40_000]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def frame():
    """Sorted by time, with holes, and a level that only the last rows have."""
    rng, n = np.random.default_rng(0), CUTS[-1]
    t, x = 1.7e9 + np.sort(rng.uniform(0, 3600, n)), rng.normal(size=n)
    g = np.where(np.arange(n) > n - 52, "late", rng.choice(["a", "b", "c"], n))
    y = (t - 1.7e9) / 1000 + x**2 + (g == "b") + rng.standard_t(3, n)
    columns = {"t": t, "x": x, "g": g, "y": y, "twice": 2 * x, "near": x + 1e-6 * rng.normal(size=n)}
    columns |= {
        "w": rng.integers(0, 4, n) / 2,
        "firm": rng.integers(0, 40, n),
        "stars": np.clip(y.round(), 2, 4),
    }
    frame = pd.DataFrame(columns)
    frame.loc[[3, 20_000], "x"] = np.nan
    return frame


@pytest.fixture(scope="module")
def spread(client, frame):
    parts = [dask.delayed(frame.iloc[a:b]) for a, b in pairwise(CUTS)]
    return dd.from_delayed(parts, meta=frame.iloc[:0]).persist()


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, (a, b) in enumerate(pairwise(CUTS)):
        frame.iloc[a:b].to_parquet(folder / f"part{number}.parquet", index=False)
    frame.iloc[:15_000].to_csv(folder / "a.csv", index=False)
    frame.iloc[15_000:].to_csv(folder / "b.csv", index=False)
    return folder


PLAIN = "y ~ t + poly(x, 2) + g"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *[(PLAIN, {"loss": loss, "weights": "w"}) for loss in ("l2", "l1", "q0.9", "huber", "mm")],
        ("y ~ t + x", {"loss": "linf"}),
        *[("y ~ x + twice + g", {"loss": loss}) for loss in ("l2", "l1", "huber")],
        ("y ~ bs(t, 6) + rbf(x, 5)", {"se": "HC3"}),
        (PLAIN, {"cluster": "firm"}),
        (PLAIN, {"se": "bootstrap"}),
        ("y ~ t + x", {"loss": "l1", "se": "ker", "cluster": "firm"}),
        ("y ~ poly(x, auto) + g", {}),
        *[(PLAIN, {"loss": loss, "penalty": phifit.Lasso(0.01)}) for loss in ("l2", "l1", "huber")],
        (PLAIN, {"penalty": phifit.Ridge("auto"), "constraints": "x >= 0.1"}),
        ("y ~ t + x", {"solver": "gd"}),
        ("stars ~ x + g", {"loss": "l1", "se": None}),
    ],
    ids=str,
)
def test_every_source_gives_the_same_fit(formula, options, frame, spread, folder, monkeypatch):
    expected = phifit.fit(formula, frame, **options)
    monkeypatch.setattr(files, "RESIDENT_BYTES", 0)
    for data in spread, folder, folder / "*.csv":
        fit = phifit.fit(formula, data, **options)
        assert (fit.names, fit.aliased, fit.n) == (expected.names, expected.aliased, expected.n)
        assert_allclose(fit.objective, expected.objective, rtol=1e-10)
        if expected.solution.unique is not False:
            assert_allclose(fit.coef, expected.coef, rtol=1e-10, atol=1e-11)
            assert fit.se is expected.se is None or np.allclose(fit.se, expected.se, 1e-7, 0, equal_nan=True)


def test_ill_conditioning(frame, spread):
    assert_allclose(
        phifit.fit("y ~ x + near", spread).coef, phifit.fit("y ~ x + near", frame).coef, rtol=1e-10
    )


def test_per_row_results_keep_their_places(frame, spread):
    fit, expected = phifit.fit(PLAIN, spread), phifit.fit(PLAIN, frame)
    assert_allclose(fit.predict(spread), expected.predict(frame), rtol=1e-10, atol=1e-10)
    assert_array_equal(fit.outliers()["row"], expected.outliers()["row"])
    assert_allclose(fit.stats()["durbin_watson"], expected.stats()["durbin_watson"], rtol=1e-10)
    assert "row 3, row 20000" in " ".join(fit.notes)
    assert fit.plot() is not None


def test_the_other_fronts(frame, spread):
    for function, options in (phifit.fit_quantiles, {"levels": [0.2, 0.7]}), (phifit.fit_groups, {"by": "g"}):
        coef = [function("y ~ x", data, se=None, **options).coef for data in (frame, spread)]
        assert_allclose(*coef, rtol=1e-9)
    kernels = [phifit.fit_kernel("y ~ x", data, bandwidth=1.0, strength=1e-3) for data in (frame, spread)]
    assert_allclose(*[kernel.predict(frame[:50]) for kernel in kernels], atol=1e-5)


def test_arrays_cut_differently(client, frame, spread):
    X, y, w = frame[["t", "x"]].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    expected = phifit.fit(X, y, weights=w, loss="l1", se=None)
    for inputs in da.from_array(X, (9000, 1)), spread[["t", "x"]].values, spread[["t", "x"]]:
        for response in da.from_array(y, 25_000), spread["y"]:
            fit = phifit.fit(inputs, response, weights=w, loss="l1", se=None)
            assert_allclose(fit.coef, expected.coef, rtol=1e-10)
            assert fit.solution.sweeps <= 10
        assert_allclose(fit.predict(inputs), expected.predict(X), atol=1e-9)


def test_a_merge_that_is_still_to_be_computed(client, frame):
    firms = pd.DataFrame({"firm": np.arange(40), "z": np.sin(np.arange(40))})
    expected = phifit.fit("y ~ x + z", frame.merge(firms), loss="huber")
    left, right = dd.from_pandas(frame, npartitions=4), dd.from_pandas(firms, npartitions=3)
    merged = left.merge(right, broadcast=False, shuffle_method="p2p")
    assert_allclose(
        phifit.fit("y ~ x + z", merged).coef, phifit.fit("y ~ x + z", frame.merge(firms)).coef, 1e-9
    )
    merged = left.merge(right, broadcast=False, shuffle_method="disk")
    with dask.config.set(scheduler="threads"):
        assert_allclose(phifit.fit("y ~ x + z", merged, loss="huber").coef, expected.coef, rtol=1e-9)
        with pytest.raises(phifit.PhifitError, match="persist"):
            phifit.fit(merged[["x", "z"]].values, merged["y"])
        with pytest.raises(phifit.PhifitError, match="persist"):
            phifit.fit("y ~ x + z", merged, weights=merged["w"])
        held = merged.persist()
        assert_allclose(phifit.fit(held[["x", "z"]], held["y"], loss="huber").coef, expected.coef, rtol=1e-9)


def test_errors_name_the_row_in_the_whole(client, frame):
    broken = frame.assign(y=frame["y"].where(frame.index != 33_333, np.inf))
    with pytest.raises(phifit.PhifitError, match=r"infinite .* row 33333"):
        phifit.fit("y ~ x", dd.from_pandas(broken, npartitions=4))
    with pytest.raises(phifit.PhifitError, match="no rows"):
        phifit.fit("y ~ x", dd.from_pandas(frame[:0], npartitions=1))


@pytest.mark.parametrize("pattern", ["*.csv", ""])
def test_the_command_line_takes_a_scheduler(pattern, client, frame, folder):
    command = [
        "fit",
        folder / pattern,
        PLAIN,
        "--loss",
        "huber",
        "--json",
        "--scheduler",
        client.scheduler.address,
    ]
    done = subprocess.run([sys.executable, "-m", "phifit", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_allclose(
        list(json.loads(done.stdout)["coef"].values()), phifit.fit(PLAIN, frame, loss="huber").coef, 1e-9
    )


def test_a_worker_killed_in_mid_fit_changes_nothing(client, frame, tmp_path):
    def read(part, fatal):
        """The third read of one partition, which is in mid-fit, ends its worker."""
        if fatal:
            with open(tmp_path / "reads", "ab") as reads:
                reads.write(b".")
                count = reads.tell()
            if count == 3:
                os._exit(1)
        return part

    def data(fatal):
        parts = [dask.delayed(read)(frame.iloc[a:b], fatal and a == 7) for a, b in pairwise(CUTS)]
        return dd.from_delayed(parts, meta=frame.iloc[:0])

    expected = phifit.fit(PLAIN, data(False), loss="l1", se=None)
    assert_array_equal(phifit.fit(PLAIN, data(True), loss="l1", se=None).coef, expected.coef)
    assert (tmp_path / "reads").stat().st_size > 3


def test_the_bar_runs_through_one_long_partition_and_is_wiped(frame, capsys, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0.05)
    seen = []

    def read():
        """Waits until the bar has been drawn, though no part of the sweep is done."""
        for _ in range(200):
            seen.append(capsys.readouterr().err)
            if "Sweep 1" in "".join(seen):
                return frame
            time.sleep(0.05)
        raise AssertionError("no bar was drawn")

    with dask.config.set(scheduler="threads"):
        phifit.fit("y ~ x", dd.from_delayed([dask.delayed(read)()], meta=frame.iloc[:0]), progress=True)
    assert ("".join(seen) + capsys.readouterr().err).endswith(" \r")
