"""Residuals, leverage and influence, a block at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.compiled.hashing import stream, uniform
from phifit.errors import OptionError
from phifit.inference.errors.covariance import binding_constraints
from phifit.linalg.whitening import leverages, scaled, weighted_residuals
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block

Table = dict[str, Any]


def require_one_response(problem: Problem) -> None:
    if problem.rows.responses > 1:
        advice = "Per-row results are for one response at a time. Fit that column of y alone."
        raise OptionError("several_responses", advice)


def places(block: Block) -> Table:
    """Each row's position in the input, and its line if that is a file."""
    lines = block.chunk.lines()
    return {"row": block.positions()} | ({} if lines is None else {"line": lines})


def stacked(parts: Sequence[Table]) -> Table:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def row_measures(problem: Problem, estimate: Estimate) -> Callable[[Block], Table]:
    """A function that gives the columns of `Fit.rows` for a block, all but `outlier`."""
    require_one_response(problem)
    df = problem.rows.totals.n - estimate.df if is_ordinary(problem, estimate) else None
    return partial(_measures, problem.loss, estimate, df)


def row_table(
    problem: Problem, estimate: Estimate, flags: Callable[[Block], Mask] | None, *, flagged: bool
) -> Table:
    """The measures of every row, or only of those that are `flagged`. Without `flags`, in one sweep."""
    return stacked(problem.rows.sweep(partial(_table, row_measures(problem, estimate), flags, flagged)))


def is_ordinary(problem: Problem, estimate: Estimate) -> bool:
    """Whether the fit is the least-squares projection, of which the classical theory speaks."""
    if not problem.loss.quadratic or problem.penalised or not estimate.solution.converged:
        return False
    return not (problem.constraints and binding_constraints(problem, estimate))


def marked_sums(shift: float, block: Block) -> Floats:
    marks = scaled(uniform(block.positions(), stream(0, "anova")), block.total_weight)
    y = block.design.response(block.chunk) - shift
    return np.array([marks.sum(), marks @ np.abs(y), marks @ y])


def influence(standardized: Floats, leverage: Floats, rank: int, df: float) -> Table:
    """R's rstandard, rstudent and cooks.distance, from residuals in units of the scale. NaN at leverage 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        free = np.where(leverage < 1, 1 - leverage, np.nan)
        internal = standardized / np.sqrt(free)
        squares = np.square(internal)
        rest = np.where(df - squares > 8 * EPS * df, df - squares, 0.0)
        external = internal * np.sqrt((df - 1) / rest) if df > 1 else np.full(internal.size, np.nan)
        return {
            "standardized": internal,
            "studentized": external,
            "cooks_distance": squares * leverage / (rank * free),
        }


def _table(
    measures: Callable[[Block], Table], flags: Callable[[Block], Mask] | None, flagged: bool, block: Block
) -> list[Table]:
    if flags is None:
        return [measures(block)]
    outlier = flags(block)
    if flagged:
        block, outlier = block.subset(np.flatnonzero(outlier)), outlier[outlier]
    return [measures(block) | {"outlier": outlier}]


def _measures(loss: Loss, estimate: Estimate, df: float | None, block: Block) -> Table:
    table = places(block)
    residuals, factor, scale = block.residuals(estimate.coef), estimate.factor, estimate.scale
    fitted = block.fitted(estimate.coef) + block.centre[0, block.width]
    fitted += 0.0 if block.offset is None else block.offset
    table |= {"observed": block.design.response(block.chunk), "fitted": fitted, "residual": residuals}
    rank = 0 if factor is None else factor.rank + block.design.absorbed
    if factor is not None and rank:
        table["leverage"] = leverages(block, factor.whiten)
    if scale is not None:
        table["standardized"] = weighted_residuals(block, residuals) / (scale if scale > 0 else np.nan)
    if df is not None and rank and not np.isnan(table["leverage"]).any():
        table |= influence(table["standardized"], table["leverage"], rank, df)
    if loss.bounded_score and loss.has_scale:
        table["robustness_weight"] = _robustness_weights(loss, estimate, weighted_residuals(block, residuals))
    return table


def _robustness_weights(loss: Loss, estimate: Estimate, residuals: Floats) -> Floats:
    """ψ(u)/u, which is how much each row counts in the fit: 1 on it, and falling towards 0 away from it."""
    if not (estimate.scale and estimate.scale > 0):
        return np.where(
            np.abs(residuals) > (estimate.exact.tolerance if estimate.exact else np.inf), 0.0, 1.0
        )
    u = np.append(np.maximum(np.abs(residuals) / estimate.scale, EPS), EPS)
    ratios = loss.score(u, 1.0, 1.0) / u
    return ratios[:-1] / ratios[-1]
