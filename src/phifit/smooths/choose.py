"""The knots and the smoothness of a formula's `s()` terms.

Each starts with knots that suit most curves. It gets more while REML uses over half of them or the residuals
show finer detail, unless rows that copy one another explain that. Gaps in which it swings are bridged.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from phifit.arrays import Floats
from phifit.bases.smooth import Smooth, SmoothFactor, phase
from phifit.data.source import Chunk
from phifit.design.base import Design
from phifit.errors import FormulaError
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.formula.column_stats import Usable
from phifit.formula.learn import Survey
from phifit.inference.diagnostics.ends import wild_ends
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts
from phifit.rows.rows import Rows
from phifit.smooths.curve import Curve
from phifit.smooths.knots import cells_of
from phifit.smooths.residuals import design_effect
from phifit.smooths.smoothing import Run, Smoothing

#: The columns up to which smooths grow, and beyond which they are refused: steps take 0.2 and 2 s.
AMPLE_COLUMNS, MAX_COLUMNS = 1200, 2500
#: The share of its columns that a curve, and a surface, may use before it gets more.
_FULL, _FULL_SURFACE = 0.65, 0.4
#: The share below which it may have missed the detail that it grew for.
_IDLE = 0.2
_FEWEST_INTERVALS, _MAX_ROUNDS = 4, 12


def choose(survey: Survey, loss: Loss, without: Collection[int] = ()) -> Smoothing:
    """The smoothing at the chosen knots. Under a robust loss, a wild row at an end has no say in it."""
    stats, curves = survey.stats, _curves(survey)
    finest = max(curves, key=lambda curve: curve.cells[0].size)
    # Counts below 1 are shares, which say nothing of how much evidence there is.
    n = max(stats.moments[finest.factor.variables[0]].total_weight, finest.cells[0].size - 1)
    for curve in curves:
        curve.intervals = curve.first(n)
    span, copies = (finest.variables[0], *stats.extent(finest.factor.variables[0])), 1.0
    for remaining in range(_MAX_ROUNDS, -1, -1):
        design, runs = _laid_out(survey, curves)
        rows = Rows.open(stats.source, design, stats.usable.weighting)
        smoothing = Smoothing(rows, runs, loss, span, without)
        n = max(n, rows.totals.size)
        smoothing.choose(n / copies)
        if (
            loss.bounded_score
            and not without
            and (wild := wild_ends(smoothing.sample, smoothing.choice.fit.coef))
        ):
            return choose(survey, loss, wild)
        if copies == 1 and (idle := _idle(smoothing, n)):
            smoothing.roughen(idle)
        if wanted := _crowded(smoothing):
            effect = max(_design_effect(smoothing, curve) for curve in wanted)
            if effect > copies or effect == 1 < copies:
                smoothing.choose(n / (copies := effect))
                wanted = _crowded(smoothing, copies > 1)
        if remaining and _grow(wanted, runs, n / copies):
            continue
        smoothing.vary()
        if remaining and smoothing.thin():
            continue
        coef, root = smoothing.choice.fit.coef, smoothing.scale * smoothing.choice.fit.whiten
        scale, sample = smoothing.spread, smoothing.sample.chunk
        bridged = [curve.bridge(basis, coef[at], root[at], scale, sample) for curve, basis, at in runs]
        if not any(bridged):
            break
    centred = {run.curve.factor.node: replace(run.basis, means=_means(smoothing, run)) for run in runs}
    # The means change what the coefficients are called, and not the columns that the rows hold.
    rows.basis.design = survey.design(centred)
    return smoothing


def _curves(survey: Survey) -> list[Curve]:
    stats, factors = survey.stats, [f for f in survey.plan.formula.smooths if isinstance(f, SmoothFactor)]
    read, extents = [], []
    for factor in factors:
        for variable in factor.variables:
            low, high = stats.extent(variable, factor.node)
            read.append((stats.resolved(variable), low, factor.period))
            extents.append((0.0, factor.period) if factor.period else (low, high))
    cells, curves = iter(cells_of(stats.source, partial(_read, stats.usable, read), extents)), []
    for factor in factors:
        own, variables = [next(cells) for _ in factor.variables], list(map(stats.resolved, factor.variables))
        origin = stats.extent(factor.variables[0])[0] if factor.period else None
        curves.append(
            Curve(factor, variables, [own[0].closed(factor.period)] if factor.period else own, origin)
        )
    return curves


def _read(
    usable: Usable, read: list[tuple[Node, float, float]], chunk: Chunk
) -> tuple[list[Floats], Floats | None]:
    chunk, counts = usable.rows(chunk)
    values = [evaluate(node, chunk) for node, _, _ in read]
    return [phase(x, *cycle[1:]) if cycle[2] else x for x, cycle in zip(values, read, strict=True)], counts


def _laid_out(survey: Survey, curves: list[Curve]) -> tuple[Design, list[Run]]:
    """With fewer knots than the curves have, if many levels would make too many columns."""
    while True:
        bases = {curve: curve.basis() for curve in curves}
        largest = max(curves, key=lambda curve: curve.intervals)
        try:
            design = survey.design({curve.factor.node: basis for curve, basis in bases.items()})
        except FormulaError as error:
            if error.code != "too_many_columns" or largest.intervals <= _FEWEST_INTERVALS:
                raise
        else:
            runs = [
                Run(c, b, columns) for columns, one in design.runs() for c, b in bases.items() if one is b
            ]
            width = sum(len(run.columns) for run in runs)
            if width <= AMPLE_COLUMNS or largest.intervals <= _FEWEST_INTERVALS:
                break
        largest.intervals = max(int(0.8 * largest.intervals), _FEWEST_INTERVALS)
    if len(design.names) > MAX_COLUMNS:
        raise FormulaError(
            "too_many_columns",
            f"The model has {len(design.names):,} columns, and with a smooth the limit is {MAX_COLUMNS:,}. "
            "For a curve in each of many groups, use fit_groups.",
        )
    return design, runs


def _crowded(smoothing: Smoothing, copied: bool = False) -> dict[Curve, int]:
    """The intervals that each curve asks for, if it has too few. Copies always look like missed detail."""
    wanted: dict[Curve, int] = {}
    sample = smoothing.sample
    scores, counts = smoothing.pseudo_residuals(sample), row_counts(sample)
    for (curve, _, columns), used in zip(smoothing.runs, smoothing.choice.used, strict=True):
        if used + 2 > (_FULL_SURFACE if curve.is_surface else _FULL) * (len(columns) + 1):
            wanted[curve] = ceil(curve.intervals * (1.5 if curve.is_surface else 2))
    for curve, basis in {run.curve: run.basis for run in smoothing.runs if not copied}.items():
        if needed := curve.missed(basis, sample.chunk, scores, counts, smoothing.n):
            wanted[curve] = max(needed, wanted.get(curve, 0))
    return wanted


def _idle(smoothing: Smoothing, n: float) -> set[Curve]:
    """The curves that use few of the knots that they asked for."""
    pairs = zip(smoothing.runs, smoothing.choice.used, strict=True)
    grown = [(run, used) for run, used in pairs if run.curve.intervals > run.curve.first(n)]
    return {run.curve for run, used in grown if used < _IDLE * len(run.columns) and not run.curve.is_surface}


def _design_effect(smoothing: Smoothing, curve: Curve) -> float:
    knots, sample = curve.cells[0].knots(curve.intervals), smoothing.sample
    spacing = float(np.median(np.diff(knots))) * (knots.size - 1) / smoothing.rows.totals.n
    residuals = smoothing.pseudo_residuals(sample) / root_weights(sample)
    return design_effect(sample, curve.values(sample.chunk)[0], spacing, residuals, row_counts(sample))


def _grow(wanted: dict[Curve, int], runs: list[Run], n: float) -> bool:
    """Give the curves what they ask for, as far as the rows and the time allow; and say whether any grew.

    What a trend misses also shows along a cycle of the same variable, so the slower of them grows first.
    """
    width, grown = sum(len(run.columns) for run in runs), list[Curve]()
    for curve, intervals in sorted(wanted.items(), key=lambda pair: -(pair[0].factor.period or np.inf)):
        if any(o.variables == curve.variables and o.factor.period != curve.factor.period for o in grown):
            continue
        own, power = sum(len(run.columns) + 1 for run in runs if run.curve is curve), len(curve.cells)
        room = int((curve.intervals + 3) * max(1 + (AMPLE_COLUMNS - width) / own, 0) ** (1 / power)) - 3
        if (intervals := min(intervals, curve.most(n), room)) > 1.15 * curve.intervals:
            width += int(own * (((intervals + 3) / (curve.intervals + 3)) ** power - 1))
            curve.intervals = intervals
            grown.append(curve)
    return bool(grown)


def _means(smoothing: Smoothing, run: Run) -> tuple[float, ...]:
    """The weighted mean of each of the basis's columns, over all the rows."""
    rows, design = smoothing.rows, smoothing.rows.basis.design
    for span, (monomial, numbers) in zip(design.spans, design.products, strict=True):
        if design.intercept and not monomial and len(numbers) == 1 and span == run.columns:
            return tuple((smoothing.gram[0, span] / smoothing.gram[0, 0]).tolist())
    sums = rows.sweep(partial(_column_sums, run.basis, run.curve.variables))
    return tuple((sums / rows.totals.total_weight).tolist())


def _column_sums(basis: Smooth, variables: list[Node], block: Block) -> Floats:
    columns, values = basis.entries(*(evaluate(node, block.chunk) for node in variables))
    values = values if block.total_weight is None else values * block.total_weight[:, None]
    assert columns is not None
    return np.bincount(columns.ravel(), values.ravel(), basis.width).astype(float)
