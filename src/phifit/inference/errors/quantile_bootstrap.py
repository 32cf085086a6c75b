"""The random-weight bootstrap of quantile fits whose rows fit in memory, each replicate a warm simplex.

It needs no density, so it serves where too few rows lie beyond the quantile to measure one, or y has ties.
"""

from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.compiled.hashing import stream
from phifit.errors import quoted
from phifit.inference.errors.bootstrap import FAILED_SHARE, REPLICATES, cluster_draws, small_sample
from phifit.inference.errors.quantile_density import Zero
from phifit.inference.errors.sandwich import with_unit_leverage
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import narrowed
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.rows.rows import Rows
from phifit.rows.sample import Matrix, Sample
from phifit.solvers.qp.simplex import simplex

#: Rows × coefficients × (coefficients + 8) up to which all replicates take about a second.
MOST_WORK = 4e6
#: Ties are broken by this share of a typical residual, and moves within 1000 times it are no moves.
JITTER, STUCK = 1e-10, 1e-7
#: No move counts as longer than this multiple of the length that 95% keep to, so one wild y cannot set it.
LONGEST = 2.0
#: Degrees of freedom for each row beyond the quantile, if all have one say in a coefficient; the power of
#: their say's kurtosis that divides them; and the fewest in all. Set by simulating the coverage of intervals.
DF_PER_ROW, KURTOSIS_POWER, FEWEST_DF = 1.6, 0.3, 1.5


class QuantileBootstrap:
    """All levels are refitted with the same weights, so their moves give their joint covariance too."""

    def __init__(self, rows: Rows, factor: GramFactorisation, seed: int) -> None:
        self.rows, self.factor, rng = rows, factor, np.random.default_rng(stream(seed, "quantile bootstrap"))
        if rows.weighting.cluster is None:
            self.sample = _distinct(rows.gather(), factor)
            self.draws = rng.gamma(self.sample.counts, size=(REPLICATES, self.sample.size))
        else:
            self.sample, self.draws = (
                rows.gather(),
                np.hstack(rows.sweep(partial(cluster_draws, rows.weighting.cluster, seed))),
            )
        self.df, inflation, self.notes = small_sample(rows, factor.rank)
        # Over rows, a quantile's replicates already spread wider than its estimate does.
        self.inflation = 1.0 if rows.weighting.cluster is None else inflation
        self.draws *= self.sample.weights
        self.jitter = JITTER * rng.uniform(-1, 1, self.sample.size)
        self.phi = Matrix(
            np.ascontiguousarray(self.sample.matrix.times(factor.whiten).T), np.arange(factor.rank)
        )

    @staticmethod
    def is_quick(rows: Rows, rank: int) -> bool:
        return rows.totals.size * rank * (rank + 8) <= MOST_WORK

    def moves(self, tau: float, zero: Zero) -> Floats:
        """Replicates × whitened coefficients, about their mean; 0 if ties hold it, NaN if many fail."""
        residuals = self.sample.y - self.sample.matrix.times(zero.coef)
        residuals[np.abs(residuals) <= zero.width] = 0.0
        typical, rank = np.median(np.abs(residuals[residuals != 0])), self.factor.rank
        residuals += typical * self.jitter
        noise = 64 * EPS * sqrt(self.rows.totals.total_weight * rank)
        first = simplex(self.phi, residuals, self.sample.total_weight, np.zeros(rank), tau, noise)
        moves = np.full((REPLICATES, rank), np.nan)
        if first.duals is None:
            return moves
        residuals -= self.phi.times(first.step)
        residuals[first.basis] = 0.0
        for move, weights in zip(moves, self.draws, strict=True):
            vertex = simplex(self.phi, residuals, weights, np.zeros(rank), tau, noise, first.basis)
            move[:] = np.nan if vertex.duals is None else vertex.step
        if (failed := np.isnan(moves[:, 0])).mean() > FAILED_SHARE:
            return moves
        moves[failed] = 0.0
        lengths = np.hypot.reduce(moves, axis=1, keepdims=True, initial=0.0)
        lengths[lengths < STUCK * typical * sqrt(self.rows.totals.total_weight)] = np.inf
        most = LONGEST * np.quantile(np.where(lengths < np.inf, lengths, 0.0), 0.95)
        moves *= np.minimum(most / lengths, 1.0)
        return moves - moves.mean(axis=0)

    def covariance(self, tau: float, zero: Zero) -> Covariance | None:
        """None where reweighting does not move the fit."""
        rows, factor, moves = self.rows, self.factor, self.moves(tau, zero)
        if self.df <= 0 or not np.isfinite(moves).all() or not moves.any():
            return None
        root = narrowed(moves.T) * sqrt(self.inflation / (REPLICATES - 1))
        each = np.fmin(self.df, np.maximum(self._term_df() * min(tau, 1 - tau), FEWEST_DF))
        errors = Covariance("bootstrap", factor.whiten @ root, float(each.min()), self.notes, term_df=each)
        spread = float(np.hypot.reduce(root.ravel(), initial=0.0)) / sqrt(factor.rank)
        errors = with_unit_leverage(errors, rows, factor, spread)
        assert errors.root is not None
        found, usual = (rows.basis.user_errors(one) for one in (errors.root, factor.whiten * spread))
        if not (held := np.flatnonzero(found < 1e3 * STUCK * usual).tolist()):
            return errors
        terms = [rows.basis.design.names[j] for j in held]
        text = f"There is no standard error for {quoted(terms)}, which tied values of y hold in place."
        return replace(errors.noting(Note("unmeasured", text, terms=terms)), unmeasured=tuple(held))

    def _term_df(self) -> Floats:
        """Each coefficient's degrees of freedom if all rows were beyond: fewer where few rows decide it."""
        directions = self.rows.basis.user_directions(self.factor.whiten)
        lengths = np.hypot.reduce(directions, axis=1, keepdims=True)
        shares = np.square(directions / np.where(lengths > 0, lengths, np.nan) @ self.phi.dense)
        kurtosis = self.rows.totals.n * (np.square(shares * self.sample.weights) @ self.sample.counts)
        return np.asarray(DF_PER_ROW * self.rows.totals.n * kurtosis**-KURTOSIS_POWER)


def _distinct(sample: Sample, factor: GramFactorisation) -> Sample:
    """Equal rows as one, by y and then by leverage: an order that the rows' own and the units leave alone."""
    leverage = np.square(sample.matrix.times(factor.whiten)).sum(axis=1)
    table = np.column_stack([sample.y, (leverage / leverage.max()).round(9), sample.weights, sample.phi])
    _, first, index = np.unique(table, return_index=True, return_inverse=True, axis=0)
    return sample.take(first)._replace(counts=np.bincount(index, sample.counts).astype(float))
