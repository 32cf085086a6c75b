"""A kernel fit read as a Gaussian process (Wahba, 1983; Rasmussen and Williams, chapters 2 and 5).

The curve has the kernel as its covariance, and a site of weight w the noise ridge / w, both up to one factor.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dtrtri

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.bases.kernel import Kernel
from phifit.inference.kernel.sites import Sites, squared_distances

#: The most sites whose kernel matrix is factorised.
DENSE_SITES = 3_000
#: Each diagonal entry gets at least this much noise, in roundings of itself for each site.
JITTER = 8 * EPS
NEIGHBOURS, CLEANING_ROUNDS = 8, 4
#: The median of |z| for a standard normal z, its ninth decile, and its first tercile.
MEDIAN_SIZE, HIGH_SIZE, THIRD_SIZE = 0.6745, 1.6449, 0.4307
#: In spreads, how far a site must stand out: under a loss that resists outliers, and under any other.
ROBUST_LIMIT, LIMIT = 4.0, 6.0


def cholesky(values: Floats, noise: Floats) -> Floats:
    """U with UᵀU = values + diag(noise), in Fortran's order and zero below its diagonal."""
    floor = JITTER * len(noise) * values.diagonal()
    while True:
        system = values.copy()
        system.flat[:: len(noise) + 1] += np.maximum(noise, floor)
        upper, failed = dpotrf(system.T, overwrite_a=1)
        if not failed:
            return upper
        floor = 100 * floor + EPS


class Kriging:
    """The process, given points with this noise. The intercept, if there is one, has a flat prior."""

    def __init__(self, kernel: Kernel, x: Floats, noise: Floats, intercept: bool) -> None:
        self.kernel, self.x, self.noise, self.intercept = kernel, x, noise, intercept
        #: The system's inverse is root·rootᵀ.
        self.root = dtrtri(cholesky(kernel.matrix(x, x), noise), overwrite_c=1)[0]
        self.ones = self.root.sum(axis=0)

    def smoothed(self, values: Floats) -> tuple[Floats, Floats]:
        """For each column of values at the points: its whitened residuals, and the coefficients of its fit.

        The first of those is the intercept, if there is one.
        """
        return self._solved(self.root.T @ values)

    def weights(self, y: Floats) -> tuple[Floats, float]:
        """The coefficient of each point, and the intercept."""
        coef = self.smoothed(y[:, None])[1][:, 0]
        return coef[self.intercept :], self.intercept * float(coef[0])

    def coefficient_root(self) -> Floats:
        """A root of the covariance of the intercept, if any, and of the process's interpolating coefficients.

        With the kernel matrix UᵀU, the process is Uᵀz at the points and its coefficients are U⁻¹z.
        """
        upper = cholesky(self.kernel.matrix(self.x, self.x), np.zeros(self.noise.size))
        errors = self._solved(np.hstack([(upper @ self.root).T, self.root.T * np.sqrt(self.noise)]))[1]
        errors[self.intercept :, : len(upper)] -= dtrtri(upper, overwrite_c=1)[0]
        return errors

    def _solved(self, turned: Floats) -> tuple[Floats, Floats]:
        if not self.intercept:
            return turned, self.root @ turned
        offsets = self.ones @ turned / (self.ones @ self.ones)
        turned -= np.outer(self.ones, offsets)
        return turned, np.vstack([offsets, self.root @ turned])

    def variances(self, points: Floats) -> Floats:
        """Of the curve at these points."""
        turned = dtrmm(1.0, self.root, self.kernel.matrix(self.x, points).T, side=1, overwrite_b=1)
        diagonal = self.kernel.diagonal(points)
        left = np.maximum(diagonal - np.einsum("ij,ij->i", turned, turned), EPS * diagonal)
        return left + self.intercept * np.square(1 - turned @ self.ones) / (self.ones @ self.ones)

    def left_out(self, y: Floats, share: Floats) -> tuple[Floats, Floats]:
        """At each point, without this share of its weight: the residual, and the curve's variance."""
        precision = np.einsum("ij,ij->i", self.root, self.root)
        precision -= self.intercept * np.square(self.root @ self.ones) / (self.ones @ self.ones)
        free = np.clip(self.noise * precision, EPS**2, 1.0)
        rest = 1 - share + share * free
        return self.noise * self.weights(y)[0] / rest, self.noise * (1 - free) / rest


class Deleted(NamedTuple):
    """Each site's residual from the other `trusted` ones, each row's, and the curve's variance there."""

    residuals: Floats
    of_rows: Floats
    variances: Floats
    trusted: Mask

    @classmethod
    def of(
        cls, sites: Sites, kernel: Kernel, ridge: float, intercept: bool, trusted: Mask | None = None
    ) -> "Deleted":
        trusted = np.ones(sites.size, bool) if trusted is None else trusted
        residuals, variances, weights = np.empty(sites.size), np.empty(sites.size), sites.weights[trusted]
        process, y = Kriging(kernel, sites.x[:, trusted], ridge / weights, intercept), sites.y[trusted]
        residuals[trusted], variances[trusted] = process.left_out(y, sites.removed[trusted] / weights)
        (coef, offset), others = process.weights(y), sites.x[:, ~trusted]
        if not trusted.all():
            residuals[~trusted] = sites.y[~trusted] - offset - kernel.expand(process.x, coef, others)
            variances[~trusted] = process.variances(others)
        of_rows, x = sites.rows.y - (sites.y - residuals)[sites.of_row], sites.rows.matrix.dense
        if (moved := (x != sites.x[:, sites.of_row]).any(axis=0)).any():
            # A row that lies off its site gains the curve's rise from there.
            rise = kernel.expand(process.x, coef, x[:, moved])
            of_rows[moved] -= rise - kernel.expand(process.x, coef, sites.x)[sites.of_row[moved]]
        return cls(residuals, of_rows, variances, trusted)

    @classmethod
    def cleaned(
        cls, sites: Sites, kernel: Kernel, ridge: float, intercept: bool, robust: bool, trusted: Mask
    ) -> "Deleted":
        """Trusting the sites that are not `isolated`, until those repeat."""
        near = neighbours(sites.x)
        for _ in range(CLEANING_ROUNDS):
            found = cls.of(sites, kernel, ridge, intercept, trusted)
            trusted = ~isolated(found.scores(sites, ridge), near, robust)
            if np.array_equal(trusted, found.trusted):
                break
        return found

    def scores(self, sites: Sites, ridge: float) -> Floats:
        """The residuals over their standard deviations, but for the process's factor."""
        return self.residuals / np.sqrt(self.variances + ridge / sites.removed)


def typical_size(values: Floats, counts: Floats | None = None) -> float:
    """A standard deviation that outliers do not inflate, and that is not 0 just because most values are."""
    middle, high = np.quantile(np.abs(values), [0.5, 0.9], weights=counts, method="inverted_cdf")
    return float(max(middle / MEDIAN_SIZE, high / HIGH_SIZE * (middle < 1e-6 * high)))


def neighbours(x: Floats, count: int = NEIGHBOURS) -> Ints:
    """Points × the few that are nearest to each."""
    count, squares = min(count, x.shape[1] - 1), squared_distances(x, x)
    np.fill_diagonal(squares, np.inf)
    return np.argpartition(squares, count, axis=1)[:, :count]


def isolated(scores: Floats, near: Ints, robust: bool) -> Mask:
    """The scores that are far from 0 while their neighbours' are not, as at a peak or a jump they are."""
    if near.shape[1] < NEIGHBOURS:
        return np.zeros(scores.size, bool)
    sizes = np.sort(np.abs(scores)[near], axis=1)
    # The third least of eight holds out against five outliers among them.
    local = sizes[:, 2] / THIRD_SIZE if robust else np.median(sizes, axis=1) / MEDIAN_SIZE
    return _beyond(scores, local, robust)


def isolated_readings(sites: Sites, robust: bool) -> Mask:
    """Hampel's filter, before anything is fitted: the sites whose y is far from that of their neighbours.

    The `robust` one looks wider and spares no peak, since one outlier that it misses would spoil the pilot.
    """
    if (near := neighbours(sites.x, NEIGHBOURS * (1 + robust))).shape[1] < NEIGHBOURS:
        return np.zeros(sites.size, bool)
    middle = np.median(sites.y[near], axis=1)
    local = np.median(np.abs(sites.y[near] - middle[:, None]), axis=1) / MEDIAN_SIZE * (not robust)
    roots = np.sqrt(np.minimum(sites.removed / np.median(sites.removed), 1.0))
    return _beyond((sites.y - middle) * roots, local, robust)


def _beyond(values: Floats, local: Floats, robust: bool) -> Mask:
    usual = typical_size(values) or 2 * values.std()
    return np.abs(values) > (ROBUST_LIMIT if robust else LIMIT) * np.maximum(usual, local)
