"""Categories in robust fits: finding their levels among the columns, and mending a level that went astray.

A level's coefficient rests on its own rows, so a few bad ones can capture it however clean the rest
are, and a bounded loss has no slope to score it back. Each level whose rows are largely rejected is
therefore tried at every one of them, with everything else held still.
"""

from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import stream
from phifit.compiled.rho import BISQUARE, Rho
from phifit.errors import quoted
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.moments import Moments
from phifit.notes import Note
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts, scaled_residuals
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis

#: Levels with fewer rows than this are named in a note.
RARE_ROWS = 5
#: A level is in doubt if its mean ρ at this corner reaches this much: about half its rows are far out.
DOUBT = Rho(BISQUARE, 4.0)
DOUBTFUL_LOSS = 0.45
#: Rows of a level on which its place is chosen.
_TRIAL_ROWS = 200
_SAME = 1e-9


class Indicators(NamedTuple):
    """Columns of zeros and ones, of which no row has two. Level 0 is the rows that have none."""

    basis: WorkingBasis
    columns: Ints

    def change(self, shifts: Floats) -> Floats:
        """The working coefficients that add `shifts[level]` to the fit. Level 0 needs an intercept."""
        basis, change = self.basis, np.zeros(self.basis.width)
        steps = shifts[1:] - shifts[0]
        change[self.columns] = steps / basis.scale[self.columns]
        if basis.design.intercept:
            change[0] = shifts[0] + steps @ basis.shift[self.columns]
        return change

    def levels(self, block: Block) -> Ints:
        numbers = block.fitted(self.change(np.arange(self.columns.size + 1.0)))
        return np.rint(numbers).clip(0, self.columns.size).astype(np.intp)

    def name(self, level: int) -> str:
        design, first = self.basis.design, self.columns[0]
        if level:
            return design.names[self.columns[level - 1]]
        terms = [term.name for term in design.terms if term.start == first]
        return f"the baseline of {terms[0] if terms else design.names[first]}"


class _Tally(NamedTuple):
    """For each level: its rows, their counts, and their summed ρ."""

    size: Floats
    n: Floats
    loss: Floats

    def doubtful(self) -> Ints:
        return np.flatnonzero(self.loss > DOUBTFUL_LOSS * self.n)


def categories(rows: Rows, factor: GramFactorisation) -> list[Indicators]:
    """Read off the Gram matrix: a column of zeros and ones has Σx² = Σx, and two that never meet Σx·z = 0."""
    basis, width, gram = rows.basis, rows.width, factor.gram
    total_weight, scale, shift = rows.totals.total_weight, basis.scale, basis.shift
    if basis.design.intercept and not ((shift[1:] == 0) | (shift[1:] == 1)).any():
        return []
    centred = Moments.of(rows, gram).means * total_weight / scale
    sums = centred + shift * total_weight

    def products(left: Ints | int, right: Ints | int) -> Floats:
        shifted = gram[left, right] / scale[left] / scale[right]
        return shifted + shift[left] * sums[right] + shift[right] * centred[left]

    every = np.arange(width)
    with np.errstate(over="ignore", invalid="ignore"):
        binary = np.abs(products(every, every) - sums) <= _SAME * sums
    # The last B-spline of a curve may be 1 in one row and 0 in the others.
    binary &= ~basis.design.smooth
    groups: list[list[int]] = []
    for j in np.flatnonzero(binary & factor.kept & (sums > 0) & (sums < total_weight * (1 - _SAME))).tolist():
        if groups and np.abs(products(np.array(groups[-1]), j)).sum() <= _SAME * sums[j]:
            groups[-1].append(j)
        else:
            groups.append([j])
    return [Indicators(basis, np.array(group)) for group in groups]


def has_light_level(rows: Rows, factor: GramFactorisation) -> bool:
    """Whether the Gram matrix shows a level that weighs less than a few usual rows."""
    basis, total_weight = rows.basis, rows.totals.total_weight
    for _, at in categories(rows, factor):
        apart = factor.gram.diagonal()[at] / basis.scale[at] ** 2
        weights = np.where(basis.shift[at] == 0, apart, total_weight - apart)
        baseline = total_weight - weights.sum() if basis.design.intercept else total_weight
        if min(weights.min(), baseline) < RARE_ROWS * total_weight / rows.totals.n:
            return True
    return False


def rare_level_notes(rows: Rows, factor: GramFactorisation | None) -> tuple[Note, ...]:
    """Name the levels whose rows are too few to outvote a bad one."""
    found = [] if factor is None else categories(rows, factor)
    tallies = _tallies(rows, found, np.zeros(rows.width), 1.0)
    rare = [
        category.name(level)
        for category, tally in zip(found, tallies, strict=True)
        for level in np.flatnonzero((tally.n > 0) & (tally.n < RARE_ROWS)).tolist()
        if level or rows.basis.design.intercept
    ]
    text = (
        f"Rare categories, with fewer than {RARE_ROWS} rows: {quoted(rare)}. So few rows can hardly outvote "
        "an outlier among them, and standard errors that rest on them are rough."
    )
    return (Note("rare_levels", text, levels=rare),) if rare else ()


def split_level_notes(rows: Rows, found: list[Indicators], coef: Floats, scale: float) -> tuple[Note, ...]:
    """Name the levels in which no clear majority of rows supports the fit."""
    tallies = _tallies(rows, found, coef, scale)
    split = [one.name(level) for one, tally in zip(found, tallies, strict=True) for level in tally.doubtful()]
    text = (
        f"The rows of {quoted(split)} disagree, with no clear majority. The fit follows some of them and "
        "rejects the others; another choice may be as good."
    )
    return (Note("split_levels", text, levels=split),) if split else ()


def refit_levels(rows: Rows, found: list[Indicators], rho: Rho, coef: Floats, scale: float) -> Floats | None:
    """Coefficients with a lower Σρ from moving doubtful levels, or None if no such move helps."""
    moved = None
    for category, tally in zip(found, _tallies(rows, found, coef, scale), strict=True):
        doubtful = [level for level in tally.doubtful() if level or rows.basis.design.intercept]
        if not doubtful:
            continue
        chances, shifts = np.zeros(tally.size.size), np.zeros(tally.size.size)
        chances[doubtful] = _TRIAL_ROWS / tally.size[doubtful]
        trial = np.hstack(rows.sweep(partial(_trial_rows, category, chances, coef, scale)))
        for level in doubtful:
            shifts[level] = scale * _best_shift(
                rho, *trial[1:, trial[0] == level], sampled=chances[level] < 1
            )
        if shifts.any():
            moved = coef = coef + category.change(shifts)
    return moved


def _best_shift(rho: Rho, u: Floats, roots: Floats, counts: Floats, *, sampled: bool) -> float:
    """Of the shifts that fit one row exactly, or the mean of the rows near it, the one with the least Σρ."""
    shifts = np.r_[0.0, u / roots]
    left = u - shifts[:, None] * roots
    scores = rho.terms(left)[3].reshape(left.shape) * counts * roots
    shifts[1:] += (scores * left)[1:].sum(axis=1) / (scores[1:] @ roots).clip(np.finfo(float).tiny)
    losses = rho.terms(u - shifts[:, None] * roots)[0].reshape(left.shape) @ counts
    # A gain on a sample must be beyond its noise. Among equals the first row wins, whatever the rounding.
    margin = 2 * sqrt(counts @ counts) if sampled else 1e-6 * counts.sum()
    best = int(np.argmax(losses <= losses.min() + _SAME * counts.sum()))
    return float(shifts[best]) if losses[best] < losses[0] - margin else 0.0


def _tallies(rows: Rows, found: list[Indicators], coef: Floats, scale: float) -> tuple[_Tally, ...]:
    return rows.sweep(partial(_tally, found, coef, scale)) if found else ()


def _tally(found: list[Indicators], coef: Floats, scale: float, block: Block) -> tuple[_Tally, ...]:
    counts = row_counts(block)
    parts = np.ones(block.size), counts, counts * DOUBT.terms(scaled_residuals(coef, scale, block))[0]
    coded = [(category.levels(block), category.columns.size + 1) for category in found]
    return tuple(_Tally._make(np.bincount(levels, part, size) for part in parts) for levels, size in coded)


def _trial_rows(
    category: Indicators, chances: Floats, coef: Floats, scale: float, block: Block
) -> list[Floats]:
    levels = category.levels(block)
    chosen = block.drawn(chances[levels], stream(0, "levels"))
    parts = levels, scaled_residuals(coef, scale, block), root_weights(block), row_counts(block)
    return [np.array([part[chosen] for part in parts], float)]
