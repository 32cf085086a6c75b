"""`phifit.anova`: F tests between nested least-squares fits."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.errors import DataError, OptionError
from phifit.expressions.weight_rule import reads_fitted
from phifit.inference.diagnostics.per_row import is_ordinary
from phifit.inference.distributions import f_tail
from phifit.linalg.whitening import scaled
from phifit.models.linear import LinearModel
from phifit.results.fit import Fit
from phifit.results.tables import frame
from phifit.rows.block import Block
from phifit.solvers.least_squares.plain import factorise

#: How far sums over the same rows may differ by rounding, relative to their size.
AGREEMENT = 1e-7
#: What sums about different origins may lose besides, relative to their size about 0.
ROUNDING = 1e-14
#: The cosine below which two vectors are orthogonal but for rounding. By chance it is about 1/√n.
ORTHOGONAL = 1e-8


def anova(*fits: Fit) -> Any:
    """Test each least-squares fit against the one before it, from the smallest model to the largest.

    The fits must be nested, and made on the same rows and weights. The table has a row per fit: `model`,
    `df_resid`, `rss`, `df`, `sum_of_squares`, `f`, `p_value`. As in R, the largest fit gives the variance.

    Examples:
        >>> import phifit
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]}
        >>> round(anova(phifit.fit("y ~ 1", data), phifit.fit("y ~ x", data))["p_value"][1], 4)
        0.0188
    """
    if len(fits) < 2:
        raise OptionError("too_few_fits", "anova needs two fits or more: anova(small, large).")
    for fit in fits:
        _check_classical(fit)
    labels = [fit.formula or f"model {number}" for number, fit in enumerate(fits, 1)]
    for (small, large), names in zip(pairwise(fits), pairwise(labels), strict=True):
        _check_nested(small, large, f'"{names[0]}" and "{names[1]}"')
    df_resid, rss = np.array([[fit.df_resid, fit.objective] for fit in fits], float).T
    if not (df_resid[-1] > 0 and rss[-1] > 0):
        raise DataError(
            "exact_fit", f'"{labels[-1]}" fits exactly, which leaves no variance to test against.'
        )
    df, gained = np.r_[np.nan, -np.diff(df_resid).round()], np.r_[np.nan, np.maximum(-np.diff(rss), 0.0)]
    f = gained / df / (rss[-1] / df_resid[-1])
    p_values = np.array([f_tail(one, df1, df_resid[-1]) for one, df1 in zip(f, df, strict=True)])
    columns = {
        "df_resid": df_resid,
        "rss": rss,
        "df": df,
        "sum_of_squares": gained,
        "f": f,
        "p_value": p_values,
    }
    return frame({"model": labels, **columns}, fits[-1].pandas)


def _check_classical(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise OptionError(
            "not_a_single_fit", f"anova compares results of phifit.fit, not {type(fit).__name__}."
        )
    if fit.coef.ndim > 1:
        raise OptionError(
            "several_responses", "anova is for one response at a time. Fit that column of y alone."
        )
    if not (is_ordinary(*fit.data()) and has_classical_errors(fit)):
        raise OptionError(
            "not_classical",
            "anova's F test holds only for plain least squares with classical errors. For other losses "
            'and errors, test the added terms in the larger fit: large.test("b = 0", "c = 0").',
        )


def has_classical_errors(fit: Fit) -> bool:
    return fit.errors is None or fit.errors.method == "classical"


def _check_nested(small: Fit, large: Fit, names: str) -> None:
    if not same_rows(small, large).all():
        if any(fit.weighted and fit.weight_rule and reads_fitted(fit.weight_rule) for fit in (small, large)):
            raise OptionError(
                "unlike_fits",
                f"{names} have different weights, since those depend on the fitted value. Test the added "
                'terms in the larger fit: large.test("b = 0", "c = 0").',
            )
        raise DataError(
            "unlike_fits",
            f"{names} were not fitted to the same rows, response and weights (they have {small.n:,.12g} and "
            f"{large.n:,.12g} rows). If one lost rows to missing values, drop those rows for both.",
        )
    if small.df_resid <= large.df_resid:
        raise OptionError(
            "not_nested", f"Of {names}, the second has no more coefficients. Give the smaller model first."
        )
    if within_span(small, large) is None:
        raise OptionError("not_nested", f'{names} are not nested. Compare them by stats()["aic"] instead.')


def same_rows(*fits: Fit) -> Mask:
    """Fits × fits: whether the two have the same rows, response and weights."""
    marks = [fit.stored.marks if fit.stored and fit.stored.marks else fit.checks.marks() for fit in fits]
    (shift, weight, spread, total), sizes = np.array(marks).T, np.array([fit.n for fit in fits])
    apart = np.abs((shift[:, None] - shift) * weight + total[:, None] - total)
    rounding = ROUNDING * (spread + np.abs(shift) * weight)
    close = apart <= AGREEMENT * np.minimum.outer(spread, spread) + np.add.outer(rounding, rounding)
    return close & np.isclose(weight[:, None], weight, AGREEMENT, 0) & (sizes[:, None] == sizes)


def within_span(small: Fit, large: Fit) -> Floats | None:
    """The larger fit's working coefficients that give the smaller one's fitted values; None if none do.

    They are not worked out for an equation, or where only the larger absorbs some category.
    """
    (problem, estimate), design = large.data(), small.model.basis.design
    rows, resident = problem.rows, small.data().problem.rows.source.resident
    if not (resident or design.stacked) and all(name in rows.source.types for name in design.inputs):
        fitted: Callable[[Block], Floats] = partial(_evaluated, small.model)
    else:
        # The larger fit's rows may lack its inputs, or hold others of those names, so values go by position.
        parts = small.data().problem.rows.sweep(partial(_by_position, small.model))
        positions, values = map(np.concatenate, zip(*parts, strict=True))
        fitted = partial(_looked_up, positions, values)
    if not rows.basis.design.linear:
        from phifit.nonlinear.solve import distance_to

        return np.empty(0) if distance_to(problem, fitted) <= AGREEMENT * small.objective else None
    ordinary = is_ordinary(problem, estimate)
    if ordinary and rows.basis.design.absorbed > design.absorbed:
        # Levels have no columns to project on, but only what lies in the span is orthogonal to the residuals.
        product, squares = rows.sweep(partial(_against_residuals, large.model, fitted))
        return np.empty(0) if abs(product) <= ORTHOGONAL * np.sqrt(squares * large.objective) else None
    whiten = (estimate.factor if ordinary and estimate.factor else factorise(rows)).whiten
    moments, squares = rows.sweep(partial(_projected, fitted))
    # A constant lies in the span, so its distance is measured against the spread about it.
    spread = small.objective if ordinary else rows.sweep(partial(_projected, _observed))[1]
    unspanned = squares - np.square(moments @ whiten).sum()
    return whiten @ (moments @ whiten) if unspanned <= AGREEMENT * (squares + spread) else None


def _against_residuals(model: LinearModel, fitted: Callable[[Block], Floats], block: Block) -> Floats:
    own = model.fitted(block)
    apart = fitted(block) - own
    return scaled(apart, block.total_weight) @ np.column_stack([_observed(block) - own, apart])


def _observed(block: Block) -> Floats:
    return block.design.response(block.chunk)


def _evaluated(model: LinearModel, block: Block) -> Floats:
    return model.predict_chunk(block.chunk)


def _by_position(model: LinearModel, block: Block) -> list[tuple[Ints, Floats]]:
    return [(block.positions(), model.fitted(block))]


def _looked_up(positions: Ints, values: Floats, block: Block) -> Floats:
    return values[np.searchsorted(positions, block.positions())]


def _projected(fitted: Callable[[Block], Floats], block: Block) -> tuple[Floats, float]:
    values = fitted(block) - block.centre[0, block.width]
    return block.normal_products(values if block.offset is None else values - block.offset)
