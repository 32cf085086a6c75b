"""Whether a fit may have outliers, which is cheap to learn; and whether those that are flagged pull on it."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.inference.diagnostics.per_row import influence
from phifit.inference.diagnostics.predictive import limit
from phifit.linalg.whitening import leverages, scaled, weighted_residuals
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block
from phifit.rows.rows import Rows

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule

#: Rows are influential if their Cook's distance exceeds this, and a residual is one that only
#: `FALSE_ALARMS` of clean data sets would have. The distance alone flags most small data sets.
INFLUENTIAL, FALSE_ALARMS = 0.5, 0.01
#: A residual that this share of clean data sets have is cause for a robust search.
SUSPECT = 0.1
#: So is this share of rows at this many median deviations in x, where they could hide one another.
REMOTE_SHARE, REMOTE_MADS = 0.01, 6.0
NAMED_ROWS = 10
#: Far enough below 1 that rounding hides no suspect.
NEARLY_ONE = 0.99


class Named(NamedTuple):
    """How many rows there are, and the size, position and place of the worst few of each block."""

    total: int
    worst: list[tuple[float, int, str]]

    @classmethod
    def of(cls, block: Block, at: Ints, sizes: Floats) -> "Named":
        order = np.argsort(-sizes, kind="stable")[:NAMED_ROWS]
        places = map(block.chunk.place, at[order].tolist())
        found = zip(sizes[order].tolist(), block.chunk.positions_at(at[order]).tolist(), places, strict=True)
        return cls(at.size, list(found))

    def shown(self) -> dict[int, str]:
        """The place of each of the worst, by position, in the order of the data."""
        ranked = sorted(self.worst, key=lambda one: (-one[0], one[1]))
        return dict(sorted(one[1:] for one in ranked[:NAMED_ROWS]))


class Screen(NamedTuple):
    """The number of suspect rows, and the rows that are influential each by itself."""

    suspects: int
    influential: Named


def screen(estimate: Estimate, n: float, response: int, ceiling: Floats | None, block: Block) -> Screen:
    """By the studentised residuals of least squares on the same columns, whatever the loss."""
    factor = estimate.factor
    assert factor is not None
    df = n - (rank := factor.rank + block.design.absorbed)
    coef, variance, least = factor.coef[response], factor.rss[response] / df, limit(n, df - 1, SUSPECT) ** 2
    unit = np.sqrt(bound := variance * least * df / (df - 1 + least))
    # A row is suspect if leverage + error² / bound > 1, and that sum takes one pass.
    if ceiling is None or block.sparse is not None:
        sums = block.squared_norms(factor.whiten, coef, unit, response)
    else:
        errors, sums = block.times_and_squares(-coef / unit, 1 / unit, ceiling, response)
        sums += np.square(errors, out=errors)
    # With several absorbed categories the leverage is dear, so its mean stands in until a row is suspect.
    several = block.codes is not None and len(block.codes) > 1
    if block.design.absorbed and not several:
        sums += block.design.absorbed_leverage(block.codes)
    if not (at := np.flatnonzero(scaled(sums, block.weights) > NEARLY_ONE - several * rank / n)).size:
        return Screen(0, Named(0, []))
    block = block.subset(at)
    errors = weighted_residuals(block, block.residuals(coef, response))
    leverage = np.nan_to_num(leverages(block, factor.whiten), nan=rank / n)
    at = np.flatnonzero((np.square(errors) > bound * (1 - leverage)) & (leverage < 1))
    measures = influence(errors[at] / np.sqrt(variance), leverage[at], rank, df)
    distances = measures["cooks_distance"]
    pulling = (distances > INFLUENTIAL) & (np.abs(measures["studentized"]) > limit(n, df - 1, FALSE_ALARMS))
    return Screen(at.size, Named.of(block, at[pulling], distances[pulling]))


def has_remote_rows(phi: Floats) -> bool:
    return bool(np.mean(deviations(phi) > REMOTE_MADS) > REMOTE_SHARE)


def deviations(phi: Floats) -> Floats:
    """Each row's greatest distance from the median, in median deviations, along a column or principal axis.

    Rows that are far out together share their leverage, but cannot hide from a median.
    """
    varying = phi[:, np.ptp(phi, axis=0) > 0]
    standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    views = np.hstack([phi, standard @ np.linalg.eigh(standard.T @ standard)[1]])
    distances = np.abs(views - np.median(views, axis=0))
    spreads = np.median(distances, axis=0)
    return (distances[:, spreads > 0] / spreads[spreads > 0]).max(axis=1, initial=0.0)


class Flagged(NamedTuple):
    """The flagged rows, the positions of all of them, and whether they move least squares by much."""

    rows: Named
    positions: Ints
    pulling: bool


def flagged_rows(rows: Rows, rule: "OutlierRule") -> Flagged:
    """Their pull is Cook's distance for leaving them all out, which none of them can mask."""
    named, positions, pull = rows.sweep(partial(_flagged, rule))
    usual = np.sqrt(INFLUENTIAL * rule.whiten.shape[1] / rule.df * rule.rss)
    moved = np.hypot.reduce(pull @ rule.whiten, initial=0.0) > usual
    # A smooth that runs through a wild row at its end leaves no residual to show the pull.
    moved |= bool(rule.wild_ends)
    sure = named.total and max(named.worst)[0] > limit(rule.n, rule.df, FALSE_ALARMS)
    return Flagged(named, np.concatenate(positions), bool(sure and (not rule.rss or moved)))


def _flagged(rule: "OutlierRule", block: Block) -> tuple[Named, list[Ints], Floats]:
    block = rule.read(block.subset(np.flatnonzero(rule.flags(block))))
    pull = block.transposed(
        scaled(block.residuals(rule.coef), block.total_weight if rule.weighted else block.counts)
    )
    return Named.of(block, np.arange(block.size), np.abs(rule.scores(block))), [block.positions()], pull
