"""From the rows of a fit with absorbed categories to a `Panel`, and from a fit of that back to theirs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.panel import PIECE_ROWS, Panel
from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.linalg.factorisation import SURE_SHARE, GramFactorisation, surely_kept
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block
from phifit.rows.residuals import row_counts
from phifit.rows.rows import Rows
from phifit.rows.sample import Matrix, Sample
from phifit.rows.typical import ENOUGH, scattered, typical_size
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.m_estimation.fast_s import robust_triangle
from phifit.solvers.m_estimation.sums import PLAIN_CONDITION

#: Where further levels explain so many times what they leave of a column, it is too near their indicators.
SWAMPED = 30.0


@dataclass(frozen=True, eq=False)
class ByRow:
    """Values of the rows at ascending `positions`, as a function of a block."""

    positions: Ints
    values: Floats

    def __call__(self, block: Block) -> Floats:
        return self.values[np.searchsorted(self.positions, block.positions())]


@dataclass(frozen=True, eq=False)
class Gathered:
    """The panel holds the working columns times `turn`, and y, each less its level's entry in `medians`.

    Medians are values of the data, so a far origin costs no digits, and a wild value does not spread to the
    other rows of its level as it would through a mean. `levels` and `others` are the numbers, among all
    levels, of the panel's own and of its indicators. `lifted` holds the further levels' effects that were
    taken off the columns first, as levels × columns.
    """

    design: AbsorbedDesign
    scale: Floats
    panel: Panel
    turn: Floats
    medians: Floats
    lifted: Floats
    levels: Ints
    others: Ints
    #: Where each of the panel's rows stood among those that were swept, and the positions of those.
    order: Ints
    positions: Ints

    @classmethod
    def of(
        cls, rows: Rows, factor: GramFactorisation, *, resistant: bool = False, held: Floats | None = None
    ) -> "Gathered":
        """One sweep. If `resistant`, rows far out in x have no say in `turn`, and rows are sorted by value.

        With `held` effects, those of the further categories are taken off y, and get no indicators.
        """
        design = absorbed_in(rows.basis.design)
        parts = rows.sweep(partial(_taken, design, np.append(factor.kept, True)))
        table, codes, positions = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = _by_value(table[:, :-2], codes[:, 0]) if resistant else _by_level(codes[:, 0])
        table, codes = _sorted_columns(table, order), _sorted_columns(codes, order)
        starts = np.r_[0, np.flatnonzero(np.diff(codes[0])) + 1, positions.size]
        values, (weights, counts), at = table[:-2], table[-2:], np.arange(factor.rank)
        lifted = np.zeros((design.levels_of.size, rows.width))
        for column, j in zip(values[:-1], np.flatnonzero(factor.kept), strict=True):
            if held is None and _is_swamped(column, design.tables[:, j], codes):
                lifted[design.elimination.first :, j] = design.tables[design.elimination.first :, j]
                column -= lifted[codes[1:], j].sum(axis=0)
        values[:-1] *= rows.basis.scale[factor.kept, None]
        if held is not None:
            values[-1], codes = values[-1] - held[codes[1:]].sum(axis=0), codes[:1]
        panel = Panel(Sample(Matrix(values[:-1], at), values[-1], weights, counts, positions[order]), starts)
        medians = np.array([panel.quantiles(column, counts, 0.5) for column in values])
        values -= panel.spread(medians)
        turn = np.eye(rows.width)[:, factor.kept]
        if factor.condition() > PLAIN_CONDITION:
            own: Any = factor.whiten[factor.kept]
            own = np.linalg.inv(robust_triangle(values[:-1].T, at < 0)) if resistant else own
            turn, values[:-1], medians[:-1] = turn @ own, own.T @ values[:-1], own.T @ medians[:-1]
        panel, others = _with_indicators(panel, codes[1:])
        levels = codes[0, starts[:-1]]
        return cls(design, rows.basis.scale, panel, turn, medians, lifted, levels, others, order, positions)

    def by_row(self, values: Floats) -> ByRow:
        swept = np.empty_like(values)
        swept[self.order] = values
        return ByRow(self.positions, swept)

    def objective(self) -> Concentrated:
        lifted = np.abs(self.lifted).max(axis=0) * self.scale @ np.abs(self.turn)
        return Concentrated(
            self.panel, EPS * (np.median(np.abs(self.medians), axis=1) + np.append(lifted, 0))
        )

    def restored(self, fit: LevelFit, factor: GramFactorisation) -> Estimate:
        """In the rows' own working basis, with the effects of all levels."""
        slopes, others = np.split(fit.estimate.coef, [self.panel.slopes])
        coef = self.turn @ slopes
        tables = self.design.tables[:, :-1]
        effects = (tables - self.lifted) @ (coef * self.scale)
        effects[self.levels] += fit.effects + (self.medians[-1] - slopes @ self.medians[:-1])
        effects[self.others] += others
        df, effects = factor.rank + self.design.absorbed, np.column_stack([tables, effects])
        return replace(fit.estimate, coef=coef, factor=factor, df=df, effects=effects)

    def recovered(self, estimate: Estimate) -> LevelFit:
        """The inverse of `restored`."""
        assert estimate.effects is not None and estimate.factor is not None
        kept = estimate.factor.kept
        slopes = np.linalg.solve(self.turn[kept], estimate.coef[kept])
        tables = estimate.effects
        effects = tables[:, -1] - (tables[:, :-1] - self.lifted) @ (estimate.coef * self.scale)
        own = effects[self.levels] - (self.medians[-1] - slopes @ self.medians[:-1])
        return LevelFit(replace(estimate, coef=np.append(slopes, effects[self.others])), own)


def _by_level(codes: Ints) -> Ints:
    """A sort of distinct keys is many times as quick as a stable one, and as good."""
    return np.sort(codes.astype(np.int64) << 32 | np.arange(codes.size)) & 0xFFFFFFFF


def _by_value(values: Floats, codes: Ints) -> Ints:
    """The levels by their least y, and the rows of each by theirs.

    A bounded loss has many minima that all but tie. In this order, the search finds the same one however
    the rows came and the levels were named.
    """
    order = np.argsort(y := values[:, -1])
    if not np.diff(y[order]).all():
        order = np.lexsort([values[:, :-1].sum(axis=1), y])
    firsts = np.full(codes.max() + 1, codes.size)
    np.minimum.at(firsts, codes := codes[order], np.arange(codes.size))
    return order[_by_level(firsts[codes])]


def _is_swamped(column: Floats, effects: Floats, codes: Ints) -> bool:
    """Whether the further levels all but determine it, as days do a time. A wild value never makes it so."""
    some = scattered(column.size, ENOUGH)
    parts = effects[codes[:, some]]
    return typical_size(parts[1:].sum(axis=0)) > SWAMPED * typical_size(column[some] - parts.sum(axis=0))


def _sorted_columns(table: Any, order: Ints) -> Any:
    """As columns × rows. Whole rows are fetched, which misses the cache once each."""
    out = np.empty(table.shape[::-1], table.dtype)
    for start in range(0, order.size, PIECE_ROWS):
        out[:, start : start + PIECE_ROWS] = table.take(order[start : start + PIECE_ROWS], axis=0).T
    return out


def _taken(design: AbsorbedDesign, wanted: Mask, block: Block) -> list[tuple[Floats, Ints, Ints]]:
    assert block.codes is not None
    weights = np.ones(block.size) if block.weights is None else block.weights
    table = np.column_stack([design.raw(block.chunk)[wanted].T, weights, row_counts(block)])
    return [(np.ascontiguousarray(table), np.ascontiguousarray(block.codes.T), block.positions())]


def _with_indicators(panel: Panel, codes: Ints) -> tuple[Panel, Ints]:
    """With a sparse column for each further level that is not redundant, and the numbers of those."""
    from scipy.sparse import csr_array, hstack

    if not codes.size:
        return panel, np.empty(0, int)
    matrix, size, first = panel.sample.matrix, panel.sample.size, int(codes.min())
    entries = np.ones(codes.size), codes.T.ravel() - first, np.arange(0, codes.size + 1, len(codes))
    every = csr_array(entries, shape=(size, int(codes.max()) - first + 1))
    gram = panel.with_rows(matrix=Matrix(matrix.dense[:0], matrix.at[:0], every)).gram(np.ones(size))
    # The last level of each linked set is redundant, so the best measured come last.
    counts = every.sum(axis=0)
    order = np.argsort(counts, kind="stable")
    varying = order[gram.diagonal()[order] > SURE_SHARE * counts[order]]
    if not (kept := np.sort(surely_kept(gram, varying)) if varying.size else varying).size:
        return panel, kept
    sparse = hstack([csr_array((size, matrix.at.size)), every[:, kept]], format="csr")
    return replace(
        panel.with_rows(matrix=Matrix(matrix.dense, matrix.at, sparse)), further=kept.size
    ), kept + first
