"""How often 95% intervals hold the truth: a seeded simulation, summed up in docs/uncertainty.md.

    python benchmarks/coverage_study.py [--runs 2000] [-k TEXT]

A share outside its limits, beyond the simulation's own error, is marked as missed, and the exit status is 1.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import partial
from zlib import crc32

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

import phifit

ROWS, RUNS = 500, 2000
INTERCEPT, SLOPE = 1.0, 2.0
LOW, HIGH = 0.93, 0.97
#: The limits where the rows, the clusters or the independent stretches of a series are few.
ROUGH = 0.90, 0.98
#: A calibration's standards, over three and a half decades.
AMOUNTS = 4.6, 23.0, 116.0, 580.0, 3000.0, 15000.0
#: The spread at x = 0, and its growth with x.
SPREADS = {
    "spread grows 3×": (1.0, 0.5),
    "spread grows 9×": (0.5, 1.0),
    "12% of y": (0.12, 0.24),
    "spread grows 30×": (1.0, 29.0),
}


def autoregressive(shocks, correlation):
    """A stationary series of variance 1."""
    start = [correlation * shocks[0]]
    return np.r_[
        shocks[0], lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks[1:], zi=start)[0]
    ]


@dataclass(frozen=True)
class Study:
    """y = 1 + 2x + spread·e. `holds` is False for a method that is shown outside its assumptions."""

    loss: str
    errors: str = "equal spread"
    se: str = "auto"
    inputs: str = "uniform"
    holds: bool = True
    rows: int = ROWS
    limits: tuple = (LOW, HIGH)

    def x(self, rng):
        match self.inputs:
            case "uniform":
                return rng.uniform(0, 4, self.rows)
            case "lognormal":
                return rng.lognormal(size=self.rows)
            case "six amounts":
                return np.resize(AMOUNTS, self.rows)
            case "4 rows at 1":
                return (np.arange(self.rows) < 4).astype(float)
            case "time":
                return np.linspace(0, 4, self.rows)
        return autoregressive(rng.standard_normal(self.rows), float(self.inputs.split()[1]))

    def data(self, rng):
        """x, y, the clusters, and the true intercept and slope of what the loss estimates."""
        x, index = self.x(rng), np.arange(self.rows)
        e, cluster = rng.standard_normal(self.rows), None
        if self.errors == "10% outliers":
            e *= np.where(rng.random(self.rows) < 0.1, 10, 1)
        if self.errors == "spread grows exponentially":
            e *= np.exp(1.2 * x)
        if self.errors == "V-shaped spread":
            e = (e - ndtri(float(self.loss[1:]))) * np.hypot(0.5, 1.5 * (x - 2)) + ndtri(float(self.loss[1:]))
        if self.errors.startswith("AR(1)"):
            e = autoregressive(e, float(self.errors.split()[1]))
        if self.errors.endswith("clusters"):
            counts = [int(word) for word in self.errors.split() if word.isdigit()]
            cluster = [index % counts[0], index // counts[0] % counts[-1]][: len(counts)]
            for keys, count in zip(cluster, counts, strict=True):
                x, e = x + rng.uniform(0, 4, count)[keys], e + rng.standard_normal(count)[keys]
            x, e = x / (1 + len(counts)), e / np.sqrt(1 + len(counts))
        base, growth = SPREADS.get(self.errors, (1.0, 0.0))
        level = ndtri(float(self.loss[1:])) if self.loss.startswith("q") else 0.0
        truth = np.array([INTERCEPT + base * level, SLOPE + growth * level])
        return x, INTERCEPT + SLOPE * x + (base + growth * x) * e, cluster, truth

    def run(self, runs):
        """The methods used, how many fits gave intervals, and how many of those held each coefficient."""
        methods, given, held = set(), 0, np.zeros(2)
        for number in range(runs):
            rng = np.random.default_rng([crc32(f"{self.loss} {self.errors} {self.inputs}".encode()), number])
            x, y, cluster, truth = self.data(rng)
            fit = phifit.fit(x, y, loss=self.loss, se=self.se, cluster=cluster, seed=number)
            if "lower" in (table := fit.columns()):
                methods.add(fit.errors.method)
                given += 1
                held += (table["lower"] <= truth) & (truth <= table["upper"])
        return sorted(methods, key=len), given, held


QUANTILES = "q0.1", "q0.25", "q0.5", "q0.75", "q0.9"
GROWING = "spread grows 3×", "spread grows 9×"
rough = partial(Study, limits=ROUGH)
STUDIES = [
    Study("l2"),
    Study("l2", "spread grows 9×", holds=False),
    *(Study("l2", errors, "HC3") for errors in GROWING),
    Study("l2", "spread grows 9×", "bootstrap"),
    *(Study(loss, errors) for errors in ("equal spread", *GROWING) for loss in QUANTILES),
    *(Study(loss, errors) for errors in ("equal spread", "10% outliers") for loss in ("huber", "mm")),
    *(Study(loss, "50 clusters") for loss in ("l2", "q0.5", "huber", "mm")),
    *(Study(loss, "V-shaped spread") for loss in ("q0.5", "q0.9")),
    Study("q0.5", "V-shaped spread", "nid", holds=False),
    Study("q0.9", inputs="lognormal"),
    Study("q0.99", se="nid", inputs="lognormal", holds=False),
    Study("q0.99", inputs="lognormal"),
    *(
        rough(loss, errors, rows=n)
        for loss, n in (("q0.5", 20), ("q0.9", 60))
        for errors in ("equal spread", GROWING[0])
    ),
    rough("q0.5", rows=8),
    *(rough(loss, "12% of y", inputs="six amounts", rows=n) for loss in ("huber", "mm") for n in (24, 240)),
    *(rough(loss, "12% of y", rows=n) for loss in ("huber", "mm") for n in (30, 50, 500)),
    *(rough("mm", errors, rows=15) for errors in ("equal spread", "12% of y")),
    rough("mm", "spread grows exponentially", rows=200),
    rough("mm", "spread grows 30×", inputs="4 rows at 1", rows=60),
    Study("mm", "12% of y", "lmrob", "six amounts", False, 24),
    *(rough("l2", "AR(1) 0.5", "HAC", inputs) for inputs in ("time", "AR(1) 0.5")),
    *(rough(loss, "AR(1) 0.5", "HAC", "time") for loss in ("q0.5", "huber", "mm")),
    rough("l2", "AR(1) 0.9", "HAC", "time"),
    rough("l2", "AR(1) 0.5", "HAC", "time", rows=60),
    *(rough(loss, "6 clusters", "CR2", rows=120) for loss in ("l2", "huber")),
    rough("l2", "25 × 20 clusters"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("-k", default="", help="only the studies whose description holds this text")
    arguments, missed = parser.parse_args(), 0
    # A shorter simulation is noisier, so its limits widen by the extra noise.
    slack = 3 * np.sqrt(0.95 * 0.05 * max(1 / arguments.runs - 1 / RUNS, 0))
    print("| Loss | Rows | x | Errors | `se` | Intercept | Slope |\n|---|---|---|---|---|---|---|")
    for study in (study for study in STUDIES if arguments.k in str(study)):
        methods, given, held = study.run(arguments.runs)
        shares = held / max(given, 1)
        low, high = study.limits
        misses = study.holds & ((shares < low - slack) | (shares > high + slack))
        cells = [
            (f"{share:.1%}" if given else "no interval") + " (missed)" * bool(miss)
            for share, miss in zip(shares, misses, strict=True)
        ]
        method = " or ".join(methods) or study.se
        method += " (default)" * (study.se == "auto" and given > 0)
        method += f", in {given:,} runs" * (0 < given < arguments.runs)
        cells = [study.loss, str(study.rows), study.inputs, study.errors, method, *cells]
        print(f"| {' | '.join(cells)} |", flush=True)
        missed += misses.sum()
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
