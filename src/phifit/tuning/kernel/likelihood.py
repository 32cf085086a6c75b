"""A bandwidth for each input, and the ridge, by a Gaussian process's marginal likelihood.

The amplitude is profiled out. Newton's method climbs the exact gradient (Rasmussen and Williams, chapter 5),
with the mean of the observed and expected information as its curvature, which needs no further factorisation.
Many sites are replaced by patches that count as independent: a random one, which shows the broad shape, and
clusters of neighbours, which show the detail.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyr
from scipy.linalg.lapack import dpotri, dpotrs, dtrtrs
from scipy.sparse.linalg import LinearOperator, cg

from phifit.arrays import Floats, Ints, Mask
from phifit.bases.kernel import Kernel, common_bandwidth
from phifit.inference.kernel.kriging import cholesky
from phifit.inference.kernel.sites import Sites, nearest_to_first, squared_distances
from phifit.interrupts import checkpoint
from phifit.tuning.record import Curve

#: Outliers and clumps are found with this kernel, which lies between the others.
PILOT = "matern1.5"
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
#: A climb ends once its next step promises less log likelihood than this, or this part of a rival's lead.
SETTLED, HOPELESS, MOST_STEPS = 0.1, 8.0, 30
#: No log changes by more than this in Newton's step, which is stretched after one that beat its promise.
LONGEST_STEP, STRETCH = 2.0, 1.7
#: A scan narrows the bandwidths by this factor at a time, and one input at a time if there are no more.
SCAN_STEP, SCANNED_INPUTS, SCANNED_RIDGES = 4.0, 8, (1e-2, 1.0)
#: Choices are rounded to whole powers of this, so that rounding errors in the data do not show in them.
GRID = 2 ** (1 / 16)
_STEPS = np.log(2.0) * np.arange(-2, 3)


class Process(NamedTuple):
    """A kernel, what each input is multiplied by for it, and the ridge of a site of weight one."""

    kernel: Kernel
    factors: Floats
    ridge: float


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


class _Slopes(NamedTuple):
    """A gradient, and the curvature root·rootᵀ + diag(`diagonal`) − `pooled`·mean over the bandwidths."""

    gradient: Floats
    root: Floats
    diagonal: Floats
    pooled: float

    def times(self, step: Floats) -> Floats:
        out = self.root @ (step @ self.root) + self.diagonal * step
        out[:-1] -= self.pooled * step[:-1].mean()
        return out

    def step(self, free: Mask, reach: float) -> Floats:
        """Newton's step in the `free` logs, damped until none goes further than `reach`."""
        damping, shape = 1e-2, (len(free),) * 2
        while True:
            # There may be thousands of inputs, so the curvature is not formed.
            system = LinearOperator(shape, lambda v, d=damping: free * self.times(v) + d * v, dtype=float)
            step = cg(system, -self.gradient * free, rtol=1e-6)[0]
            if not (excess := np.abs(step).max() / reach) > 1:
                return step
            damping = max(2 * excess * damping, 0.3)


def patches_of(sites: Sites) -> list[Ints]:
    """The sites of each patch."""
    if sites.size <= ONE_PATCH:
        return [np.arange(sites.size)]
    patches: list[Ints] = [np.arange(RANDOM_SITES)]
    free = np.ones(sites.size, bool)
    while len(patches) <= CLUSTERS and (pool := np.flatnonzero(free)).size > CLUSTER_SITES / 4:
        thinned = pool[: max(pool.size // THINNING ** (len(patches) % 3), 8 * CLUSTER_SITES)]
        patches.append(nearest_to_first(sites.x, thinned, CLUSTER_SITES))
        free[patches[-1]] = False
    return patches


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Ridges are those of a site of weight `unit`. `spreads` are the inputs' own, which the prior is in."""

    patches: list[_Patch]
    #: Which inputs vary. A constant one has no bandwidth to choose.
    varies: Mask
    spreads: Floats
    unit: float
    #: The standard deviation of y, by which the patches' values are divided.
    size: float
    ridge: float | None

    @classmethod
    def of(
        cls, sites: Sites, patches: list[Sites], trusted: list[Mask], intercept: bool, ridge: float | None
    ) -> "Likelihood":
        """For `patches` of the `sites`. `ridge` is for a site of weight one, if it is not to be chosen."""
        varies = np.ptp(sites.x, axis=1) > 0
        varies[0] |= not varies.any()
        first, kept = patches[0], trusted[0]
        unit, mean = float(first.removed.mean()), np.average(first.y[kept], weights=first.weights[kept])
        size = (
            max(float(np.abs(p.y[t] - intercept * mean).max()) for p, t in zip(patches, trusted, strict=True))
            or 1.0
        )
        parts = [
            _Patch(
                np.ascontiguousarray(p.x[varies][:, t]),
                (p.y[t] - intercept * mean) / size,
                unit / p.weights[t],
                float((p.weights / p.removed - 1)[t].sum()),
            )
            for p, t in zip(patches, trusted, strict=True)
        ]
        return cls(parts, varies, sites.spreads[varies], unit, size, ridge and ridge / unit)

    @property
    def count(self) -> float:
        return sum(len(patch.y) + patch.ties for patch in self.patches)

    def usual(self, name: str) -> Floats:
        """Log bandwidths of about the distance between two rows, as the kernel measures it."""
        inputs = len(self.spreads)
        return np.log(self.spreads * (2 * inputs if name == "laplacian" else 1.5 * sqrt(inputs)))

    def at(self, name: str, logs: Floats) -> Setting:
        logs = np.append(logs[:-1], log(self.ridge)) if self.ridge else logs
        return Setting(name, logs, self._cost(name, logs)[0])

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
        # Among few sites the likelihood is flat, and steps are cheap.
        settled = SETTLED * min(self.count / ONE_PATCH, 1.0)
        ridges = (log(self.ridge),) * 2 if self.ridge else np.log(RIDGES)
        low, high = np.vstack([self.usual(name)[:, None] + [-REACH, REACH], ridges]).T
        logs, reach, stretch = np.clip(logs, low, high), LONGEST_STEP, 1.0
        cost, differentiate = self._cost(name, logs)
        slopes = differentiate()
        for steps in range(MOST_STEPS):
            free = np.where(slopes.gradient > 0, logs > low, logs < high)
            step = slopes.step(free, reach)
            promised = -float(step @ (slopes.gradient + slopes.times(step) / 2))
            if not promised > max(settled, (cost - rival) / HOPELESS if steps else 0.0):
                break
            tried, differentiate = self._cost(name, moved := np.clip(logs + stretch * step, low, high))
            # The curvature is too high along a bandwidth that is on its way out.
            stretch = STRETCH if cost - tried > 1.2 * promised else 1.0
            reach = LONGEST_STEP if cost - tried > promised / 4 else np.abs(step).max() / 2
            if tried < cost:
                logs, cost, slopes = moved, tried, differentiate()
        return Setting(name, logs, cost)

    def process(self, setting: Setting) -> Process:
        """With the setting rounded to the `GRID`."""
        logs, factors = np.round(setting.logs / log(GRID)) * log(GRID), np.ones(self.varies.size)
        bandwidth, factors[self.varies] = common_bandwidth(np.exp(logs[:-1]))
        return Process(Kernel(setting.name, bandwidth), factors, self.unit * (self.ridge or exp(logs[-1])))

    def curves(self, setting: Setting, total_weight: float, tuned: Container[str]) -> tuple[Curve, ...]:
        """The typical error as the bandwidths, and then the strength, move from the `process`."""
        (kernel, _, ridge), last, found = self.process(setting), np.eye(setting.logs.size)[-1], []
        logs = np.round(setting.logs / log(GRID)) * log(GRID)
        for name, value, axis in (
            ("bandwidth", kernel.bandwidth, 1 - last),
            ("strength", ridge / total_weight, 2 * last),
        ):
            if name not in tuned:
                continue
            costs = [self.at(setting.name, logs + step * axis).cost for step in _STEPS]
            values = tuple((value * np.exp(_STEPS * axis.max())).tolist())
            found.append(Curve(name, name, values, tuple(map(self.typical_error, costs)), (), value))
        return tuple(found)

    def typical_error(self, cost: float) -> float:
        """A cost in y's units: the geometric mean error of predicting each site from those before it."""
        return self.size * exp(cost / self.count)

    def _cost(self, name: str, logs: Floats) -> tuple[float, Callable[[], _Slopes]]:
        """Minus the log posterior, and the function that gives its derivatives, once."""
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
        amplitude, offsets = squares / self.count, logs[:-1] - self.usual(name)
        common, spread = offsets.mean(), np.clip(SPREAD_RATE * sqrt(self.count / offsets.size), *SPREADS)
        prior = np.square((offsets - common) / spread).sum() + (common / COMMON_SPREAD) ** 2
        prior += 2 * np.logaddexp(0.0, FAINT - offsets).sum()

        def differentiate() -> _Slopes:
            faint, gradient, roots = 1 / (1 + np.exp(offsets - FAINT)), np.zeros(len(logs)), []
            gradient[:-1] = (offsets - common) / spread**2 + common / COMMON_SPREAD**2 / offsets.size - faint
            while solved:
                patch, x, values, upper, coef = solved.pop()
                multipliers = dsyr(-1 / amplitude, coef, a=dpotri(upper)[0], overwrite_a=1).T
                trace = multipliers.diagonal() @ patch.noise
                sums, images = kernel.slopes(x, values, multipliers, coef)
                gradient += np.append(sums, (ridge * trace + patch.ties) / 2)
                images = np.vstack([images, ridge * patch.noise * coef, patch.y])
                roots.append(dtrtrs(upper, images.T, trans=1)[0].T)
            root = np.hstack(roots) / sqrt(2 * amplitude)
            # The last row is the amplitude's, which follows the others.
            root = root[:-1] - np.outer(root[:-1] @ root[-1], root[-1] / (root[-1] @ root[-1] or 1.0))
            diagonal = np.append(spread**-2 + faint * (1 - faint), 0.0)
            return _Slopes(gradient, root, diagonal, spread**-2 - COMMON_SPREAD**-2 / offsets.size)

        return float(cost + (self.count * log(amplitude) + prior) / 2), differentiate
