"""How time, memory and traffic grow with the rows: `python benchmarks/growth.py [MILLIONS]`.

Writes that many million rows (100 by default; 90 MB each) of Parquet to a temporary folder.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import best_time, linear_data

import phifit
from phifit.data.memory import MemorySource

LOSSES = "l2", "l1", "huber"
CHILD = """
import json, re, sys, time, numpy as np, phifit
rows = np.random.default_rng(0).normal(size=(300_000, 11))
phifit.fit(rows[:, 1:], rows[:, 0], loss=sys.argv[2], se=None)
start = time.perf_counter()
fit = phifit.fit("y ~ .", sys.argv[1], loss=sys.argv[2], se=None)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps([time.perf_counter() - start, peak, fit.solution.sweeps]))
"""


def streamed(millions):
    """Each fit runs in a process of its own, so that the peak is its own."""
    print("| Parquet, 10 inputs | Rows | Seconds | Peak MB | Sweeps |\n|---|--:|--:|--:|--:|")
    slopes = np.linspace(-1, 1, 10)
    with tempfile.TemporaryDirectory() as folder:
        for part in range(millions):
            rng = np.random.default_rng(part)
            X = rng.standard_normal((10, 10**6)).T
            frame = pl.DataFrame(X).with_columns(y=X @ slopes + rng.standard_t(4, 10**6))
            frame.write_parquet(Path(folder, f"{part % 10}-{part:04}.parquet"), compression="lz4")
        os.sync()
        for loss in LOSSES:
            for pattern, size in ("0-*", -(-millions // 10)), ("*", millions):
                command = [sys.executable, "-c", CHILD, f"{folder}/{pattern}.parquet", loss]
                seconds, peak, sweeps = json.loads(
                    subprocess.run(command, check=True, capture_output=True).stdout
                )
                print(f"| {loss} | {size}M | {seconds:.3g} | {peak:.0f} | {sweeps} |", flush=True)


def traffic():
    """The pickled results of a fit's sweeps are what a cluster would send to the client."""
    print("\n| 10 inputs | Sweeps, 1M rows | MB back | Sweeps, 10M rows | MB back |\n|---|--:|--:|--:|--:|")
    sweep, sent = MemorySource.sweep, []

    def counting(source, *arguments, **options):
        result = sweep(source, *arguments, **options)
        if source.size >= 10**6:
            sent.append(len(pickle.dumps(result)))
        return result

    methods = {
        "l2": {}, "l2 with HC3": {"se": "HC3"}, "l2, tuned lasso": {"penalty": phifit.Lasso("auto")},
        "l1": {"loss": "l1", "se": None}, "l1 with errors": {"loss": "l1"}, "linf": {"loss": "linf"},
        "huber": {"loss": "huber"}, "mm": {"loss": "mm"},
    }  # fmt: skip
    sets, MemorySource.sweep = [linear_data(n, 10) for n in (10**6, 10**7)], counting
    for name, options in methods.items():
        cells = []
        for X, y in sets:
            sent.clear()
            phifit.fit(X, y, **options)
            cells += [len(sent), f"{sum(sent) / 1e6:.2g}"]
        print(f"| {name} | " + " | ".join(map(str, cells)) + " |", flush=True)
    MemorySource.sweep = sweep


def in_memory():
    print("\n| In memory, 10 inputs | 100k rows, ms | 1M | 10M |\n|---|--:|--:|--:|")
    sets = [linear_data(n, 10) for n in (10**5, 10**6, 10**7)]
    for loss in *LOSSES, "mm", "linf":
        times = [best_time(lambda: phifit.fit(X, y, loss=loss, se=None))[1] for X, y in sets]  # noqa: B023
        print(f"| {loss} | " + " | ".join(f"{1e3 * seconds:.4g}" for seconds in times) + " |", flush=True)
    codes, y = np.random.default_rng(0).integers(0, 500, 200_000), sets[1][1][:200_000]
    dummies = (codes[:, None] == np.arange(1, 500)).astype(float)
    coded = best_time(lambda: phifit.fit("y ~ C(g)", {"y": y, "g": codes}))[1]
    dense = best_time(lambda: phifit.fit(dummies, y))[1]
    print(
        f"\n500 categories at 200k rows: {1e3 * coded:.0f} ms, against {1e3 * dense:.0f} ms as dense dummies."
    )


if __name__ == "__main__":
    in_memory()
    traffic()
    streamed(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
