"""How often the checks speak and rows are flagged: a seeded simulation, summed up in docs/diagnostics.md.

    python benchmarks/checks_study.py [--runs 200] [-k TEXT] [--bound] [--loss l2 l1 q0.9 huber mm ...]

A rate above its limit or below its floor is marked as missed, and the exit status is 1.
With --bound, it prints instead how often any rule could find the outlier among few rows.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from zlib import crc32

import numpy as np
from scipy.signal import lfilter
from scipy.special import logsumexp

import phifit

CODES = {"shape": "wrong_shape", "spread": "unequal_spread", "serial": "serial_correlation"}
COLUMNS = (*CODES, "any flag", "outlier found")
FALSE_ALARMS, FLAGS, FOUND = 0.02, 0.10, 0.95
#: Every convex loss flags the same rows as least squares.
FLAGGING = "l2", "mm"


def even(rng, n):
    return np.linspace(0.5, 10, n)


def uniform(rng, n):
    return rng.uniform(0.5, 10, n)


def skewed(rng, n):
    return 2 * rng.lognormal(size=n)


def dilutions(rng, n):
    """Six standards, each five times the last."""
    return np.repeat(4.6 * 5.0 ** np.arange(6), n // 6)


def standards(rng, n):
    return np.tile(np.linspace(0.5, 10, 6), n // 6)


def calibration(rng, n, inexact=0.0):
    """Six standards in steps of 1, 2 and 5, made up to within a share of their values."""
    return np.repeat([0.2, 0.4, 1, 2, 4, 10], n // 6) * rng.normal(1, inexact, n)


def line(x):
    return 1 + 2 * x


def bent(x):
    return 1 + 2 * x - 0.08 * x**2


def saturating(x):
    return 20 * x / (4 + x)


def plateau(x):
    return 2 * x - np.logaddexp(0, 4 * (x - 7.5)) / 2


def normal(rng, n):
    return rng.standard_normal(n)


def heavy(rng, n):
    return rng.standard_t(3, n)


def lopsided(rng, n):
    return rng.exponential(size=n) - 1


def drifting(correlation, rng, n):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(n + 100))[100:]


@dataclass(frozen=True)
class Study:
    """y = curve(x) + (constant + share · curve(x)) · noise, fitted by `formula`. `faults` may be named."""

    name: str
    n: int
    inputs: Callable = uniform
    curve: Callable = line
    constant: float = 0.2
    share: float = 0.0
    noise: Callable = normal
    others: int = 0
    by_y: bool = False
    faults: tuple[str, ...] = ()
    formula: str = "y ~ ."

    def data(self, rng, outlier):
        """The columns, and the row that was moved by 10σ."""
        x, extra = self.inputs(rng, self.n), rng.uniform(0, 2, (self.others, self.n))
        level = self.curve(x) + extra.sum(axis=0)
        noise, row = self.noise(rng, self.n), rng.integers(self.n)
        noise[row] = rng.choice([-10, 10]) if outlier else noise[row]
        y = level + (self.constant + self.share * level) * noise
        order = np.argsort(y) if self.by_y else np.arange(self.n)
        columns = {"y": y, "x": x} | {f"z{j}": values for j, values in enumerate(extra)}
        return {name: values[order] for name, values in columns.items()}, int(np.argmax(order == row))

    def rates(self, loss, runs):
        rng, counts = np.random.default_rng(crc32(f"{self.name} {self.n}".encode())), np.zeros(len(COLUMNS))
        for _ in range(runs):
            fit = phifit.fit(self.formula, self.data(rng, False)[0], loss=loss)
            said = {note.code for note in fit.notes}
            counts[: len(CODES)] += [code in said for code in CODES.values()]
            if loss in FLAGGING:
                data, row = self.data(rng, True)
                counts[len(CODES) :] += (
                    flagged(fit).size > 0,
                    row in flagged(phifit.fit(self.formula, data, loss=loss)),
                )
        return dict(zip(COLUMNS if loss in FLAGGING else CODES, counts / runs, strict=False))

    def misses(self, rates):
        """The rates that are past their limits. In a long tail there are true outliers to flag."""
        limits = {name: (0, FALSE_ALARMS) for name in CODES if name not in self.faults}
        limits["outlier found"] = FOUND, 1
        if self.noise not in (heavy, lopsided):
            limits["any flag"] = 0, FLAGS
        return [name for name, (low, high) in limits.items() if not low <= rates.get(name, low) <= high]

    def bound(self, runs):
        """The most that a rule can find, if it goes by a line's residuals in any units, and keeps its level.

        Neyman and Pearson's test knows this curve, this spread and the outlier's size. It must flag only 5%
        of clean sets, whose bend and spread are any of a few others.
        """
        rng, ratios = np.random.default_rng(crc32(f"bound {self.name} {self.n}".encode())), []
        for _ in range(runs):
            level = self.curve(x := self.inputs(rng, self.n))
            sd, u = self.constant + self.share * level, (x - x.mean()) / x.std()
            shifts = 10 * np.vstack([np.diag(sd), -np.diag(sd)])
            spreads = [sd + more * np.median(sd) for more in (0, 0.3, 1, 10)] if self.share else [sd]
            bends = [size * np.median(sd) * np.c_[u**2, u**3 / 2] for size in (0, 1, 3)]
            roots = [np.c_[np.diag(spread), bend] for spread in spreads for bend in bends]
            root = roots[rng.integers(len(roots))]
            clean = level + root @ rng.standard_normal(root.shape[1])
            both = np.array([clean, level + sd * rng.standard_normal(self.n) + rng.choice(shifts)])
            null = logsumexp([log_density(x, both, level[None], root) for root in roots], axis=0)
            ratios.append(log_density(x, both, level + shifts, np.diag(sd)) - null)
        clean, moved = np.transpose(ratios)
        return np.mean(moved > np.quantile(clean, 0.95))


def log_density(x, ys, means, root):
    """Of the direction of each y's residuals from a line, for y = any of the `means` + root·normal errors."""
    free = np.linalg.svd(np.c_[np.ones(x.size), x])[0][:, 2:]
    lower = np.linalg.cholesky(free.T @ root @ root.T @ free)
    ys, means = (np.linalg.solve(lower, (one @ free).T).T for one in (ys, means))
    lengths, squares = np.linalg.norm(ys, axis=1), np.square(means).sum(axis=1)
    along = (ys @ means.T / lengths[:, None])[..., None]
    # The integral over the residuals' length, about where the integrand peaks.
    radii = ((along + np.sqrt(along**2 + 4 * (x.size - 3))) / 2 + np.linspace(-5, 5, 41)).clip(1e-9)
    logs = (x.size - 3) * np.log(radii) - radii**2 / 2 + radii * along - squares[:, None] / 2
    return logsumexp(logs, axis=(1, 2)) - (x.size - 2) * np.log(lengths) - np.log(lower.diagonal()).sum()


def flagged(fit):
    return fit.row_columns(flagged=True)["row"]


PROPORTIONAL = partial(Study, constant=0.0, share=0.12, faults=("spread",))
BENT = partial(Study, inputs=even, curve=bent, faults=("shape",))
STUDIES = [
    *(Study("clean", n) for n in (10, 30, 200, 5000)),
    Study("clean, sorted by x", 30, even),
    Study("clean, sorted by y", 100, constant=3.0, by_y=True),
    Study("clean, skewed x", 60, skewed),
    Study("clean, replicates", 30, standards),
    *(Study("clean, calibration", n, calibration) for n in (12, 18)),
    Study("clean, 6 inputs", 100, others=5),
    Study("clean, heavy tails", 100, noise=heavy),
    Study("clean, skewed errors", 100, noise=lopsided),
    PROPORTIONAL("proportional, dilutions", 24, dilutions),
    *(PROPORTIONAL("proportional", n) for n in (12, 15, 30, 200, 5000)),
    PROPORTIONAL("proportional, skewed x", 60, skewed),
    PROPORTIONAL("proportional, replicates", 30, standards),
    PROPORTIONAL("proportional, inexact calibration", 18, partial(calibration, inexact=0.01)),
    PROPORTIONAL("proportional, 4 inputs", 200, others=3),
    *(BENT("bent", n) for n in (12, 30, 200)),
    BENT("bent, little noise", 50, constant=0.01),
    BENT("bent, replicates", 30, inputs=standards),
    BENT("bent, 4 inputs", 200, others=3),
    BENT("saturating", 50, curve=saturating),
    BENT("saturating, uneven x", 12, inputs=uniform, curve=saturating),
    *(BENT("saturating, skewed x", n, inputs=skewed, curve=saturating) for n in (30, 200)),
    *(BENT("saturating, calibration", n, inputs=calibration, curve=saturating) for n in (12, 18)),
    BENT("bent, skewed x", 30, inputs=skewed),
    BENT("plateau", 50, curve=plateau),
    *(Study("smooth", n, even, np.sin, formula="y ~ s(x)") for n in (30, 200)),
    BENT("bent and proportional", 100, constant=0.0, share=0.03, faults=("shape", "spread")),
    *(
        Study(f"AR(1) of {correlation}", n, even, noise=partial(drifting, correlation), faults=("serial",))
        for correlation, n in ((0.5, 100), (0.85, 100), (0.5, 500))
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("-k", default="", help="only the cases whose name holds this")
    parser.add_argument("--loss", nargs="+", default=["l2"])
    parser.add_argument("--bound", action="store_true")
    options, failed = parser.parse_args(), False
    studies = [one for one in STUDIES if options.k in f"{one.name} {one.n}"]
    if options.bound:
        for study in (one for one in studies if one.n <= 30 and one.faults):
            print(f"{study.name}, {study.n} rows: at most {study.bound(10 * options.runs):.1%}", flush=True)
        return 0
    print("| Loss | Data | Rows |", " | ".join(COLUMNS), "|\n" + "|---" * (3 + len(COLUMNS)) + "|")
    for loss in options.loss:
        for study in studies:
            if "s(" in study.formula and loss in ("mm", "linf"):
                continue
            runs = options.runs if study.n < 1000 else max(options.runs // 5, 1)
            rates = study.rates(loss, runs)
            missed = study.misses(rates)
            cells = [f"{rate:.1%}" + " (missed)" * (name in missed) for name, rate in rates.items()]
            print(
                f"| {loss} | {study.name} | {study.n:,} |",
                " | ".join(cells + [""] * (len(COLUMNS) - len(cells))),
                "|",
                flush=True,
            )
            failed |= bool(missed)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
