"""Standard errors by the random-weight bootstrap (Bose and Chatterjee, 2003).

Each replicate multiplies every row, or every cluster, by an independent exponential weight and fits
again. Unlike resampling, that never loses a rare category. The weights are a hash of the seed and the
row's position or the cluster's key, so they need no memory and depend on no block or thread.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import stream, uniform_at
from phifit.compiled.jit import each, interpretable
from phifit.errors import DataError, SolverError
from phifit.inference.errors.clusters import cluster_notes, cluster_totals
from phifit.inference.errors.sandwich import unmeasured_row_notes
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening, narrowed, scaled
from phifit.notes import Note
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block, vector
from phifit.rows.keys import key_bits
from phifit.rows.rows import Rows
from phifit.solvers.choose import slackened

#: A standard error from this many is good to 5%, which the degrees of freedom allow for.
REPLICATES = 200
#: Values in the Gram matrices of the replicates that share one sweep.
SWEPT_CELLS = 1 << 21
#: The share of replicates that may fail before the rest no longer stand for all.
FAILED_SHARE = 0.05
#: Replicates whose spread is below this share of the least-squares one differ by rounding alone.
STUCK = 1e-9
#: So do those whose spread is below this share of y, which is what an exact fit leaves.
ROUNDING = 16 * EPS
#: Up to this many columns, each row's products are formed once and serve every replicate.
PRODUCT_COLUMNS = 48
#: Up to this many rows an equation is fitted anew to each replicate. Beyond, one linearised step serves.
CURVED_ROWS = 100_000


def bootstrap(problem: Problem, estimate: Estimate, response: int = 0) -> Covariance:
    """The covariance of the coefficients over the replicates."""
    rows, factor = problem.rows, estimate.factor
    linear = problem.loss.quadratic and not problem.regularised and not _is_curved(rows)
    rank = 0 if factor is None or problem.penalised else factor.rank
    df, inflation, notes = small_sample(rows, rank)
    if df <= 0:
        return Covariance("bootstrap", None, 0, notes)
    keys = _keys(problem.seed)
    if linear and factor is not None:
        moves = _least_squares_moves(rows, factor, np.atleast_2d(estimate.coef)[response], response, keys)
    else:
        moves = _refitted_moves(problem, estimate, keys)
    if (failed := REPLICATES - len(moves)) > FAILED_SHARE * REPLICATES:
        return withheld("bootstrap", f"{failed} of {REPLICATES} bootstrap fits failed")
    if failed:
        notes += (
            Note("failed_replicates", f"{failed} of {REPLICATES} bootstrap fits failed and were left out."),
        )
    root = narrowed((moves - moves.mean(axis=0)).T) * np.sqrt(inflation / (len(moves) - 1))
    errors = Covariance("bootstrap", root, 1 / (1 / df + 1 / (len(moves) - 1)), notes)
    return _checked(errors, rows, factor, response) if factor is not None and rank else errors


def _keys(seed: int) -> Ints:
    return np.array([stream(seed, f"bootstrap {number}") for number in range(REPLICATES)], np.int64)


def cluster_draws(cluster: str, seed: int, block: Block) -> list[Floats]:
    """The block's random counts, as replicates × rows."""
    return [_Draws(block, cluster)(_keys(seed))]


def small_sample(rows: Rows, rank: int) -> tuple[float, float, tuple[Note, ...]]:
    """The degrees of freedom, and the factor that makes the variance of a mean unbiased."""
    n = rows.totals.n
    if rows.weighting.cluster is None:
        return n - rank, (n + 1) / (n - rank), ()
    count = len(cluster_totals(rows))
    return count - 1, (count + 1) / max(count - 1, 1) * (n - 1) / (n - rank), cluster_notes(count, rank)


def _checked(errors: Covariance, rows: Rows, factor: GramFactorisation, response: int) -> Covariance:
    """Say where reweighting cannot move a coefficient."""
    assert errors.root is not None
    scale = float(np.sqrt(max(factor.rss[response], 0.0) / (rows.totals.n - factor.rank)))
    size = np.sqrt(factor.gram.diagonal()[rows.width + response] / rows.totals.n)
    size += abs(rows.basis.response_shift[response]) * np.sqrt(rows.totals.total_weight / rows.totals.n)
    least = max(STUCK * scale, ROUNDING * size) * np.abs(factor.whiten).max(axis=1)
    if (np.abs(errors.root).max(axis=1) <= least).all():
        return withheld("bootstrap", "every bootstrap fit is the same, as happens with ties or an exact fit")
    return errors.noting(*unmeasured_row_notes(rows, factor))


class _Draws:
    """The random counts of one block's rows, as replicates × rows."""

    def __init__(self, block: Block, cluster: str | None) -> None:
        self.counts, self.index = block.counts, None
        if cluster is None:
            self.units: Ints = block.positions()
            return
        self.units, self.index = np.unique(key_bits(block.chunk.columns[cluster]), return_inverse=True)

    def __call__(self, keys: Ints) -> Floats:
        draws, counts = self._chances(keys), self.counts
        np.negative(np.log(draws, out=draws), out=draws)
        if self.index is not None:
            return scaled(draws[:, self.index], counts)
        if counts is None:
            return draws
        # The copies of a row draw on their own, so their sum has the count as its mean and its variance.
        draws = counts + np.sqrt(counts) * (draws - 1)
        if (fractional := counts < 1).any():
            chances = self._chances(keys)[:, fractional]
            draws[:, fractional] = scipy.special.gammaincinv(counts[fractional], chances)
        return draws

    def present(self, keys: Ints) -> Floats:
        """1 for the rows that a resample holds at least once, and 0 for the others."""
        chance = self._chances(keys)
        if self.index is not None:
            return (chance[:, self.index] > np.exp(-1)).astype(float)
        return (chance > np.exp(-1 if self.counts is None else -self.counts)).astype(float)

    def _chances(self, keys: Ints) -> Floats:
        out = np.empty((keys.size, self.units.size))
        _fill(np.ascontiguousarray(self.units, np.int64), keys, out)
        return out


@interpretable
def _fill(units: Ints, keys: Ints, out: Floats) -> None:
    for k in range(keys.size):
        for i in each(units.size):
            out[k, i] = uniform_at(units[i], keys[k])


def _is_curved(rows: Rows) -> bool:
    """Whether an equation's replicates may stray from its tangent plane."""
    return not rows.basis.design.linear and rows.totals.size <= CURVED_ROWS


def _refitted_moves(problem: Problem, estimate: Estimate, keys: Ints) -> Floats:
    """The change of the coefficients in each replicate that can be solved and loses no column."""
    rows, moves = problem.rows, []
    # No weight moves the largest residual, so a minimax fit is resampled instead.
    draw = _Draws.__call__ if problem.loss.additive else _Draws.present
    solve: Callable[[Problem, Estimate], Estimate] = problem.loss.solve
    if _is_curved(rows):
        from phifit.nonlinear.solve import refit as solve
    for key in keys[:, None]:
        replicate = rows.mapped(partial(_redrawn, draw, rows.weighting.cluster, key))
        if not problem.loss.additive and replicate.totals.size == 0:
            continue
        try:
            found = solve(redrawn := replace(problem, rows=replicate, solver="auto"), estimate)
            if estimate.factor and not estimate.factor.kept.all() and rows.basis.design.linear:
                found = slackened(redrawn, found)
        except (DataError, SolverError):
            continue
        if not (found.factor and estimate.factor) or (found.factor.kept == estimate.factor.kept).all():
            moves.append(found.coef - estimate.coef)
    return np.array(moves)


def _redrawn(draw: Callable[[_Draws, Ints], Floats], cluster: str | None, key: Ints, block: Block) -> Block:
    return block.reweighted(block.weights, vector(draw(_Draws(block, cluster), key)[0]))


def _least_squares_moves(
    rows: Rows, factor: GramFactorisation, coef: Floats, response: int, keys: Ints
) -> Floats:
    """Each replicate's optimum is one Newton step from the fit's, so many share a sweep."""
    whiten, cluster = factor.whiten, rows.weighting.cluster
    if rows.width <= PRODUCT_COLUMNS:
        upper = np.triu_indices(factor.rank + 1)
        products = partial(_product_sums, whiten, coef, response, cluster, keys)
        sums = np.empty((keys.size, factor.rank + 1, factor.rank + 1))
        sums[:, upper[0], upper[1]] = sums[:, upper[1], upper[0]] = rows.costing(
            (upper[0].size + keys.size) // 2
        ).sweep(products)
        return _steps(sums[:, :-1, :-1], sums[:, :-1, -1]) @ whiten.T
    whitening, moves, batch = Whitening.of(factor, rows), [], max(1, SWEPT_CELLS // rows.width**2)
    for start in range(0, keys.size, batch):
        some = keys[start : start + batch]
        grams, gradients = rows.sweep(partial(_replicate_sums, whitening, coef, response, cluster, some))
        moves.append(_steps(whitening.finish(grams), gradients @ whiten) @ whiten.T)
    return np.concatenate(moves)


def _steps(grams: Floats, gradients: Floats) -> Floats:
    """The step of each replicate that can be solved: rows with tiny counts may all but drop out."""
    regular = np.linalg.slogdet(grams).sign > 0
    return np.asarray(np.linalg.solve(grams[regular], gradients[regular, :, None])[:, :, 0], float)


def _product_sums(
    whiten: Floats, coef: Floats, response: int, cluster: str | None, keys: Ints, block: Block
) -> Floats:
    """The upper triangle of each replicate's Gram matrix of [Φ·whiten | residual], by one matrix product."""
    columns = np.vstack([block.product(whiten).T, block.residuals(coef, response)])
    weighted = scaled(columns, block.weights)
    products = np.concatenate([weighted[j] * columns[j:] for j in range(len(columns))])
    return _Draws(block, cluster)(keys) @ products.T


def _replicate_sums(
    whitening: Whitening, coef: Floats, response: int, cluster: str | None, keys: Ints, block: Block
) -> tuple[Floats, Floats]:
    residuals, draws = block.residuals(coef, response), _Draws(block, cluster)
    grams, gradients = [], []
    for key in keys[:, None]:
        total_weight = scaled(draws(key)[0], block.weights)
        grams.append(whitening.gram(block, total_weight))
        gradients.append(block.transposed(total_weight * residuals))
    return np.array(grams), np.array(gradients)
