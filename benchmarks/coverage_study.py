"""How often 95% intervals hold the truth: a seeded simulation, printed as the table in docs/uncertainty.md.

    python benchmarks/coverage_study.py [--runs 2000] [-k TEXT]

The exit status is 1 if a case that should cover does not, within the simulation's own error.
"""

import argparse
import sys
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from scipy.special import ndtri

import phifit

ROWS, CLUSTERS, RUNS = 500, 50, 2000
INTERCEPT, SLOPE = 1.0, 2.0
LOW, HIGH = 0.93, 0.97
#: The spread at x = 0, and its growth with x.
SPREADS = {"spread grows 3×": (1.0, 0.5), "spread grows 9×": (0.5, 1.0)}


@dataclass(frozen=True)
class Study:
    """y = 1 + 2x + spread·e. `holds` is False for a method that is shown outside its assumptions."""

    loss: str
    errors: str = "equal spread"
    se: str = "auto"
    inputs: str = "uniform"
    holds: bool = True

    def data(self, rng):
        """x, y, the clusters, and the true intercept and slope of what the loss estimates."""
        x = rng.uniform(0, 4, ROWS) if self.inputs == "uniform" else rng.lognormal(size=ROWS)
        e, cluster = rng.standard_normal(ROWS), None
        if self.errors == "10% outliers":
            e *= np.where(rng.random(ROWS) < 0.1, 10, 1)
        if self.errors == "50 clusters":
            cluster = np.arange(ROWS) % CLUSTERS
            x = (x + rng.uniform(0, 4, CLUSTERS)[cluster]) / 2
            e = (e + rng.standard_normal(CLUSTERS)[cluster]) / np.sqrt(2)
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
STUDIES = [
    Study("l2"),
    Study("l2", "spread grows 9×", holds=False),
    *(Study("l2", errors, "HC3") for errors in SPREADS),
    Study("l2", "spread grows 9×", "bootstrap"),
    *(Study(loss, errors) for errors in ("equal spread", *SPREADS) for loss in QUANTILES),
    *(Study(loss, errors) for errors in ("equal spread", "10% outliers") for loss in ("huber", "mm")),
    *(Study(loss, "50 clusters") for loss in ("l2", "q0.5", "huber", "mm")),
    Study("q0.9", inputs="lognormal"),
    Study("q0.99", se="nid", inputs="lognormal", holds=False),
    Study("q0.99", inputs="lognormal"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("-k", default="", help="only the studies whose description holds this text")
    arguments, missed = parser.parse_args(), 0
    # A shorter simulation is noisier, so its limits widen by the extra noise.
    slack = 3 * np.sqrt(0.95 * 0.05 * max(1 / arguments.runs - 1 / RUNS, 0))
    print("| Loss | x | Errors | `se` | Intercept | Slope |\n|---|---|---|---|---|---|")
    for study in (study for study in STUDIES if arguments.k in str(study)):
        methods, given, held = study.run(arguments.runs)
        shares = held / max(given, 1)
        cells = [f"{share:.1%}" if given else "no interval" for share in shares]
        method = " or ".join(methods) or study.se
        method += " (default)" * (study.se == "auto" and given > 0)
        method += f", in {given:,} runs" * (0 < given < arguments.runs)
        print(
            f"| {study.loss} | {study.inputs} | {study.errors} | {method} | {' | '.join(cells)} |", flush=True
        )
        missed += study.holds and given > 0 and not ((shares >= LOW - slack) & (shares <= HIGH + slack)).all()
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
