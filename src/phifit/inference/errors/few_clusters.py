"""CR2: clusters' scores corrected for their leverage, with Satterthwaite's degrees of freedom.

In coordinates in which the clusters' Gram matrices H sum to the identity, a cluster's score is multiplied by
(I − H)^−½ (Bell and McCaffrey, 2002). Directions that one cluster alone decides are left out, as the
pseudo-inverse of Pustejovsky and Tipton (2018) does. A penalty counts in that sum.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import each, interpretable
from phifit.errors import OptionError
from phifit.inference.errors.clusters import cluster_totals
from phifit.linalg.whitening import FULL_LEVERAGE, scaled
from phifit.notes import Option
from phifit.rows.block import Block, vector
from phifit.rows.keys import Keyed, numbered, sum_by_key
from phifit.rows.rows import Rows

#: The most values in all the clusters' Gram matrices together.
MOST_CELLS = 30_000_000
#: Below this, ΣH² along an axis is rounding. It is at least 1/clusters where they all measure it.
_UNSEEN_AXIS = 1e-10


class Adjusted(NamedTuple):
    """The whitened scores, as clusters × rank; and for each contrast, its degrees of freedom and the share
    of its variance under independence that lies in directions which one cluster alone decides. `least_df`
    serves combinations of the contrasts, and is the same however they are parametrised.
    """

    scores: Floats
    df: Floats
    least_df: float
    unseen: Floats


def adjusted_scores(
    rows: Rows,
    whiten: Floats,
    score: Callable[[Block], Floats],
    curvature: Callable[[Block], Floats] | None,
    contrasts: Floats,
    penalty: Floats | float,
) -> Adjusted:
    """`contrasts` are the coefficients, as combinations of the whitened coordinates."""
    rank, key = whiten.shape[1], rows.weighting.cluster
    assert key is not None
    if (
        rows.totals.size * rank**2 > MOST_CELLS
        and (count := len(cluster_totals(rows))) * rank**2 > MOST_CELLS
    ):
        fact = f" needs a matrix for each cluster, and {count:,} of {rank:,} × {rank:,} are too many. Use "
        remedy = Option("se", "auto"), ", which does as well with many clusters."
        raise OptionError("too_large", Option("se", "CR2"), fact, *remedy)
    sums = sum_by_key(rows.costing(rows.width), partial(_block_sums, key, whiten, score, curvature))
    both = sums.sums.reshape(-1, rank + 1, rank)
    grams, scores = both[:, :-1], both[:, -1]
    lower = np.linalg.cholesky(grams.sum(axis=0) + penalty)
    inverse = np.linalg.inv(lower)
    values, vectors = np.linalg.eigh(inverse @ grams @ inverse.T)
    free = values < FULL_LEVERAGE
    gains = free / np.sqrt(np.where(free, 1 - values, 1.0))
    turned = np.einsum("gij,gi->gj", vectors, scores @ inverse.T)
    adjusted = np.einsum("gij,gj->gi", vectors, gains * turned) @ lower.T
    sizes = np.hypot.reduce(contrasts := contrasts @ lower, axis=1, keepdims=True)
    along = (contrasts / np.where(sizes > 0, sizes, np.nan)) @ vectors  # clusters × contrasts × rank
    unseen = np.einsum("gcj,gcj,gj->c", along, along, ~free)
    values *= free
    df = _satterthwaite(values, gains, vectors, along)
    del along
    principal = _satterthwaite(values, gains, vectors, _principal_axes(values, vectors) @ vectors)
    return Adjusted(adjusted, df, float(np.fmin.reduce(principal, initial=np.inf)), unseen)


def _principal_axes(values: Floats, vectors: Floats) -> Floats:
    """Those of ΣH², as rows. Among them is the direction that rests most on a few clusters.

    In a balanced design any axes would do. The most telling cluster counts twice, so that they follow it.
    """
    parts = (vectors * values[:, None]).swapaxes(1, 2)
    every, most = np.concatenate(parts), parts[values.max(axis=1, initial=0.0).argmax()]
    squares, axes = np.linalg.eigh(every.T @ every + most.T @ most)
    return axes.T[squares > _UNSEEN_AXIS]


def _satterthwaite(values: Floats, gains: Floats, vectors: Floats, along: Floats) -> Floats:
    """(tr Ω)² / ‖Ω‖², where Ω is the covariance of the clusters' terms if the rows are independent."""
    diagonal = np.einsum("gcj,gcj,gj->cg", along, along, values)
    along *= (values * gains)[:, None]
    shared = (along @ vectors.swapaxes(1, 2)).swapaxes(0, 1)  # Off its diagonal, Ω is −shared·sharedᵀ.
    narrow = shared if shared.shape[1] <= shared.shape[2] else shared.swapaxes(1, 2)
    whole = np.square(narrow @ narrow.swapaxes(1, 2)).sum(axis=(1, 2))
    off = whole - np.square(np.einsum("cgj,cgj->cg", shared, shared)).sum(axis=1)
    squares = np.square(diagonal).sum(axis=1) + np.maximum(off, 0.0)
    return np.maximum(np.square(diagonal.sum(axis=1)) / np.where(squares > 0, squares, np.nan), 1.0)


def _block_sums(
    key: str,
    whiten: Floats,
    score: Callable[[Block], Floats],
    curvature: Callable[[Block], Floats] | None,
    block: Block,
) -> Keyed:
    index, keys = numbered(block.chunk.columns[key])
    columns = np.ascontiguousarray(block.product(whiten))
    weights = scaled(np.ones(block.size), block.weights) if curvature is None else curvature(block)
    sums = np.zeros((keys.values.size, whiten.shape[1] + 1, whiten.shape[1]))
    weights, scores = (vector(scaled(one, block.counts)) for one in (weights, score(block)))
    _add_products(columns, weights, scores, index, sums)
    return Keyed(keys, sums.reshape(len(sums), sums.shape[1] * sums.shape[2]))


@interpretable
def _add_products(columns: Floats, weights: Floats, scores: Floats, index: Ints, out: Floats) -> None:
    """Add each row's weight·φφᵀ, and below it score·φ, to its cluster's."""
    size, rank = columns.shape
    for i in range(size):
        at = index[i]
        for j in range(rank + 1):
            factor = weights[i] * columns[i, j] if j < rank else scores[i]
            for k in each(rank):
                out[at, j, k] += factor * columns[i, k]
