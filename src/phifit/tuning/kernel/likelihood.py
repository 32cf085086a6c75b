"""A bandwidth for each input, and the ridge, by a Gaussian process's marginal likelihood.

The amplitude is profiled out, and L-BFGS climbs the exact gradient (Rasmussen and Williams, chapter 5).
Many sites are replaced by patches that count as independent: a random one, which shows the broad shape, and
clusters of neighbours, which show the detail.
"""

from dataclasses import dataclass
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyr
from scipy.linalg.lapack import dpotri, dpotrs
from scipy.optimize import OptimizeResult, minimize

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.kernel import Kernel
from phifit.inference.kernel.kriging import cholesky
from phifit.inference.kernel.sites import Sites, squared_distances
from phifit.interrupts import checkpoint

#: Up to this many sites make one patch. More make a random one and clusters.
ONE_PATCH, RANDOM_SITES, CLUSTERS, CLUSTER_SITES = 1_000, 512, 9, 256
#: Every third cluster is drawn from all the sites, and the others from a third and a ninth of them.
THINNING = 3
#: The prior's standard deviation of the log bandwidths about their mean is this times √(sites / inputs),
#: within these ends. The last is that of their mean about the distance between rows.
SPREAD_RATE, SPREADS, COMMON_SPREAD = 0.3, (0.4, 3.0), 3.0
#: The prior also falls in proportion to each bandwidth, once its log is less than this far above that
#: distance: an input must earn its effect.
FAINT = 2.0
#: Log bandwidths stay this near to that distance, and the ridge of a site of mean weight within these ends.
REACH, RIDGES = 12.0, (1e-9, 1e4)
#: A climb ends once three steps gain less than this much log likelihood, or this part of a rival's lead.
SETTLED, HOPELESS, MOST_STEPS = 0.5, 4.0, 60
#: A scan narrows the bandwidths by this factor at a time, and one input at a time if there are no more.
SCAN_STEP, SCANNED_INPUTS, SCANNED_RIDGES = 4.0, 8, (1e-2, 1.0)


class Setting(NamedTuple):
    """A kernel with the logs of its bandwidths and ridge, and minus the log posterior."""

    name: str
    logs: Floats
    cost: float

    @property
    def ridge(self) -> float:
        return exp(self.logs[-1])


class _Patch(NamedTuple):
    """`ties` counts the replicates that are merged into a site, which add to the degrees of freedom."""

    x: Floats
    y: Floats
    noise: Floats
    ties: float


def patches_of(sites: Sites) -> list[Ints]:
    """The sites of each patch."""
    if sites.size <= ONE_PATCH:
        return [np.arange(sites.size)]
    patches: list[Ints] = [np.arange(RANDOM_SITES)]
    free = np.ones(sites.size, bool)
    while len(patches) <= CLUSTERS and (pool := np.flatnonzero(free)).size > CLUSTER_SITES / 4:
        thinned = pool[: max(pool.size // THINNING ** (len(patches) % 3), 8 * CLUSTER_SITES)]
        squares = squared_distances(sites.x[:, thinned[:1]], sites.x[:, thinned])[0]
        patches.append(np.sort(thinned[np.argsort(squares, kind="stable")[:CLUSTER_SITES]]))
        free[patches[-1]] = False
    return patches


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Ridges are those of a site of weight `unit`. `spreads` are the inputs' own, which the prior is in."""

    patches: list[_Patch]
    spreads: Floats
    unit: float
    #: The standard deviation of y, by which the patches' values are divided.
    size: float
    ridge: float | None

    @classmethod
    def of(
        cls, patches: list[Sites], trusted: list[Mask], spreads: Floats, intercept: bool, ridge: float | None
    ) -> "Likelihood":
        """`ridge` is for a site of weight one, if it is not to be chosen."""
        first, kept = patches[0], trusted[0]
        unit, mean = float(first.removed.mean()), np.average(first.y[kept], weights=first.weights[kept])
        size = (
            max(float(np.abs(p.y[t] - intercept * mean).max()) for p, t in zip(patches, trusted, strict=True))
            or 1.0
        )
        parts = [
            _Patch(
                np.ascontiguousarray(p.x[:, t]),
                (p.y[t] - intercept * mean) / size,
                unit / p.weights[t],
                float((p.weights / p.removed - 1)[t].sum()),
            )
            for p, t in zip(patches, trusted, strict=True)
        ]
        return cls(parts, spreads, unit, size, ridge and ridge / unit)

    @property
    def count(self) -> float:
        return sum(len(patch.y) + patch.ties for patch in self.patches)

    def usual(self, name: str) -> Floats:
        """Log bandwidths of about the distance between two rows, as the kernel measures it."""
        inputs = len(self.spreads)
        return np.log(self.spreads * (2 * inputs if name == "laplacian" else 1.5 * sqrt(inputs)))

    def at(self, name: str, logs: Floats) -> Setting:
        logs = np.append(logs[:-1], log(self.ridge)) if self.ridge else logs
        return Setting(name, logs, self._cost(name, logs, slopes=False)[0])

    def scan(self, name: str) -> Setting:
        """A start. A likelihood is flat until the bandwidths are about as narrow as the data's detail."""
        x = self.patches[-1].x / np.exp(self.usual(name))[:, None]
        squares = squared_distances(x[:, :64], x) + np.square(x[:, :64]).sum(axis=0)[:, None]
        gap = sqrt(np.median(np.where(squares > 1e-14, squares, 1.0).min(axis=1)))
        steps = np.arange(0.0, max(log(gap), -REACH) - 1e-9, -log(SCAN_STEP)) if gap < 1 else [0.0]
        tried = [
            self.at(name, np.append(self.usual(name) + step, log(ridge)))
            for step in steps
            for ridge in SCANNED_RIDGES
        ]
        best, inputs = min(tried, key=lambda one: one.cost), len(self.spreads)
        if 1 < inputs <= SCANNED_INPUTS and best.ridge > SCANNED_RIDGES[0]:
            start = np.append(self.usual(name), log(0.1))
            tried = [self.at(name, start - 3 * log(SCAN_STEP) * axis) for axis in np.eye(inputs, inputs + 1)]
        return min([best, *tried], key=lambda one: one.cost)

    def climb(self, name: str, logs: Floats, rival: float) -> Setting:
        """The nearest optimum, unless the climb is clearly not going to bring the cost below `rival`."""
        costs: list[float] = []
        # Among few sites the likelihood is flat, and steps are cheap.
        settled = SETTLED * min(self.count / ONE_PATCH, 1.0)

        def stop_if_settled(intermediate_result: OptimizeResult) -> None:
            costs.append(intermediate_result.fun)
            if len(costs) > 3 and costs[-4] - costs[-1] < max(settled, (costs[-1] - rival) / HOPELESS):
                raise StopIteration

        ridges = (log(self.ridge),) * 2 if self.ridge else np.log(RIDGES)
        ends = np.vstack([self.usual(name)[:, None] + [-REACH, REACH], ridges])
        # Within bounds, the first step is the whole gradient. These units make that about one in the logs.
        start = np.clip(logs, *ends.T)
        first = [self._cost(name, start, slopes=True)]
        unit = 1 / sqrt(max(float(np.linalg.norm(first[0][1] * (ends[:, 0] < ends[:, 1]))), 1.0))

        def scaled(z: Floats) -> tuple[float, Floats]:
            value, slopes = first.pop() if first else self._cost(name, z * unit, slopes=True)
            return value, slopes * unit

        found = minimize(
            scaled,
            start / unit,
            method="L-BFGS-B",
            jac=True,
            bounds=ends / unit,
            callback=stop_if_settled,
            options={"maxfun": MOST_STEPS, "ftol": 0.0, "gtol": 1e-2 * unit},
        )
        return Setting(name, found.x * unit, float(found.fun))

    def typical_error(self, cost: float) -> float:
        """A cost in y's units: the geometric mean error of predicting each site from those before it."""
        return self.size * exp(cost / self.count)

    def _cost(self, name: str, logs: Floats, slopes: bool) -> tuple[float, Floats]:
        checkpoint()
        kernel, ridge, factors = Kernel(name), exp(logs[-1]), np.exp(-logs[:-1, None])
        squares, cost, solved = 1e-300, 0.0, []
        for patch in self.patches:
            x = patch.x * factors
            upper = cholesky(values := kernel.matrix(x, x), ridge * patch.noise)
            coef = dpotrs(upper, patch.y)[0]
            squares += coef @ patch.y
            cost += np.log(upper.diagonal()).sum() + patch.ties * logs[-1] / 2
            solved.append((patch, x, values, upper, coef))
        amplitude, gradient = squares / self.count, np.zeros(len(logs))
        for patch, x, values, upper, coef in solved if slopes else ():
            inverse = dpotri(upper, overwrite_c=1)[0]
            multipliers = dsyr(-1 / amplitude, coef, a=inverse, overwrite_a=1).T
            gradient[-1] += (ridge * multipliers.diagonal() @ patch.noise + patch.ties) / 2
            gradient[:-1] += kernel.slopes(x, values, multipliers)
        offsets = logs[:-1] - self.usual(name)
        common, spread = offsets.mean(), np.clip(SPREAD_RATE * sqrt(self.count / offsets.size), *SPREADS)
        gradient[:-1] += (offsets - common) / spread**2 + common / COMMON_SPREAD**2 / offsets.size
        prior = np.square((offsets - common) / spread).sum() + (common / COMMON_SPREAD) ** 2
        prior += 2 * np.logaddexp(0.0, FAINT - offsets).sum()
        gradient[:-1] -= 1 / (1 + np.exp(offsets - FAINT))
        return float(cost + (self.count * log(amplitude) + prior) / 2), gradient
