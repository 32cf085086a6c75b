"""How often 95% intervals hold the truth when the scatter varies. Run: python benchmarks/spread_coverage.py

Each line is one design, scatter and way of fitting. The columns are the intercept, the slope, and the inverse
interval of a new reading near each end of the range. A share outside 90 to 98% is marked as missed, and the
exit status is 1. Where some runs gave no interval, the number that did is printed.
"""

import argparse
import sys
from collections.abc import Callable

import numpy as np

import phifit

INTERCEPT, SLOPE = 12.0, 1.5
LOW, HIGH = 0.90, 0.98
DESIGNS = {
    "6 amounts × 4": np.repeat([4.6, 23, 116, 580, 3000, 15000], 4),
    "30 even": np.linspace(1, 100, 30),
    "200 even": np.linspace(1, 100, 200),
    "60 of either sign": np.linspace(-100, 100, 60),
}
SCATTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "proportional": lambda mean: 0.12 * np.abs(mean),
    "two-component": lambda mean: np.hypot(4, 0.1 * mean),
    "counting": lambda mean: 0.5 * np.sqrt(np.abs(mean)),
    "constant": lambda mean: np.full(np.shape(mean), 2.0),
}
CASES = [
    ("6 amounts × 4", "proportional", "1/fitted**2", "l2"),
    ("30 even", "proportional", "1/fitted**2", "l2"),
    *((design, "proportional", "auto", "l2") for design in DESIGNS),
    *(("6 amounts × 4", scatter, "auto", "l2") for scatter in ("two-component", "counting", "constant")),
    ("60 of either sign", "two-component", "auto", "l2"),
    *((design, "proportional", "auto", loss) for design in list(DESIGNS)[:2] for loss in ("huber", "mm")),
    ("200 even", "proportional", "auto", "l1"),
]


def coverage(design: str, scatter: str, weights: str, loss: str, runs: int) -> np.ndarray:
    """For each run, whether each interval holds the truth; NaN where none is given."""
    rng, x, spread = np.random.default_rng(0), DESIGNS[design], SCATTERS[scatter]
    # A little within each end, so that most readings fall in the calibrated range.
    ends, held = np.quantile(np.unique(x), [0.1, 0.9]), []
    for _ in range(runs):
        mean = INTERCEPT + SLOPE * np.append(x, ends)
        y = mean + spread(mean) * rng.standard_normal(mean.size)
        fit = phifit.fit("y ~ x", {"x": x, "y": y[:-2]}, weights=weights, loss=loss)
        table, found = fit.columns(), fit.inverse(y[-2:])
        lower, upper = (np.append(table[end], found[end]) for end in ("lower", "upper"))
        truth = np.array([INTERCEPT, SLOPE, *ends])
        held.append(np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper)))
    return np.array(held)[:, : 4 if fit.loss.has_scale else 2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs, missed = parser.parse_args().runs, False
    print("| Rows | Scatter | `weights` | Loss | Intercept | Slope | `inverse`, low end | High end |")
    print("|---" * 8 + "|")
    for case in CASES:
        cells = list(case)
        for held in coverage(*case, runs).T:
            share, given = np.nanmean(held), np.count_nonzero(~np.isnan(held))
            miss = not LOW <= share <= HIGH
            cells.append(f"{share:.1%}" + f" of {given}" * int(given < runs) + " (missed)" * miss)
            missed |= miss
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
