"""Least-squares covariances that allow unequal spread: HC0 to HC3, and CR1 for clusters.

Each is G⁻¹·(Σ score²·φφᵀ)·G⁻¹ with G the Gram matrix and score = weight · residual (White, 1980).
HC1 multiplies by n / (n − p); HC2 and HC3 divide each squared score by (1 − leverage) and by its
square (MacKinnon and White, 1985).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.inference.clusters import cluster_covariance, cluster_sums, without_vanished
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening, leverages, narrowed, scaled, square_root, weighted_residuals
from phifit.objective.covariance import Covariance
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.m_estimation.levels import categories, has_light_level

_LEVERAGE_POWER = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_AVERAGED = "The errors take the average spread in its place."
TOO_SMALL = "The errors of the coefficients that it decides are too small."


def hc_covariance(
    rows: Rows, factor: GramFactorisation, coef: Floats, scale: float, response: int, method: str
) -> Covariance:
    """HC0 to HC3 for one response, whose `scale` is positive."""
    n = rows.totals.n
    whitening = Whitening.of(factor, rows)
    total, lone = rows.sweep(partial(_meat, whitening, coef, response, scale, _LEVERAGE_POWER[method]))
    if method == "HC1":
        total = total * (n / (n - factor.rank))
    root = factor.whiten @ square_root(whitening.finish(total)) * scale
    notes = (lone_rows_note(lone, _AVERAGED),) if lone else ()
    return Covariance(method, root, n - factor.rank, notes)


def lone_rows_note(count: int, consequence: str) -> str:
    rows = "1 row has" if count == 1 else f"{count:,} rows have"
    return (
        f"{rows} leverage 1 (the only row of a category, say): the fit passes through such a row "
        f"whatever its value, so its spread cannot be measured. {consequence}"
    )


def with_lone_rows(errors: Covariance, rows: Rows, factor: GramFactorisation, scale: float) -> Covariance:
    """Add what a sandwich cannot see: under any loss, a row of leverage 1 passes on its whole error."""
    if errors.root is None or not has_light_level(rows, factor):
        return errors
    whitening = Whitening.of(factor, rows)
    total, lone = rows.sweep(partial(_lone_gram, whitening))
    if not lone:
        return errors
    root = np.hstack([errors.root, factor.whiten @ square_root(whitening.finish(total)) * scale])
    return replace(errors, root=narrowed(root), notes=(*errors.notes, lone_rows_note(lone, _AVERAGED)))


def unit_leverage_rows(whiten: Floats, block: Block) -> int:
    """How many rows have leverage 1."""
    return int(np.count_nonzero(leverages(block, whiten) == 1))


def clustered_errors(rows: Rows, factor: GramFactorisation, coef: Floats, response: int) -> Covariance:
    """CR1 for one response."""
    turned = cluster_sums(rows, partial(_scores, coef, response)) @ factor.whiten
    return cluster_covariance(turned, rows, factor.rank, "CR1", factor.whiten)


def checked_by_design(
    each: Sequence[Covariance], rows: Rows, factor: GramFactorisation, response: int = 0
) -> list[Covariance]:
    """Clustered errors of fits to these rows, less those that least squares shows clusters cannot measure.

    Other methods leave such an error small but not zero. Looking costs them a sweep, which is made
    where there are no more clusters than coefficients, as with an effect for each cluster, or where
    there are categories, since a level may lie within one cluster.
    """
    if (first := next((errors for errors in each if errors.root is not None), None)) is None:
        return list(each)
    # The bootstrap gives this note itself.
    lone = first.method != "bootstrap" and has_light_level(rows, factor)
    if lone and (count := rows.sweep(partial(unit_leverage_rows, factor.whiten))):
        each = [replace(errors, notes=(*errors.notes, lone_rows_note(count, TOO_SMALL))) for errors in each]
    if first.method == "CR1":
        root = first.root
    elif first.df < factor.rank or categories(rows, factor):
        root = clustered_errors(rows, factor, factor.coef[response], response).root
    else:
        return list(each)
    assert root is not None
    usual = factor.whiten * np.sqrt(max(factor.rss[response], 0.0) / (rows.totals.n - factor.rank))
    return [errors if errors.root is None else without_vanished(errors, rows, root, usual) for errors in each]


def _scores(coef: Floats, response: int, block: Block) -> Floats:
    return scaled(block.residuals(coef, response), block.weights)


def _lone_gram(whitening: Whitening, block: Block) -> tuple[Floats, int]:
    lone = leverages(block, whitening.whiten) == 1
    return whitening.gram(block, scaled(lone.astype(float), block.total_weight)), int(np.count_nonzero(lone))


def _meat(
    whitening: Whitening, coef: Floats, response: int, scale: float, power: int, block: Block
) -> tuple[Floats, int]:
    """The block's sum in units of scale², and its number of rows of leverage 1."""
    squares = np.square(weighted_residuals(block, block.residuals(coef, response)) / scale)
    free = 1 - leverages(block, whitening.whiten)
    lone = np.flatnonzero(free == 0)
    free[lone], squares[lone] = 1.0, 1.0
    for _ in range(power):
        squares /= free
    return whitening.gram(block, scaled(squares, block.total_weight)), lone.size
