"""Statistics of a whole fit. Each loss has only those that mean something for it."""

from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.order_statistics import order_statistics
from phifit.inference.diagnostics.residuals import Residuals
from phifit.inference.distributions import f_tail
from phifit.inference.errors.covariance import is_exact
from phifit.inference.hypotheses import Test, wald_test
from phifit.linalg.whitening import scaled
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows

Statistics = dict[str, Any]


def ordinary_statistics(
    rows: Rows, estimate: Estimate, errors: Covariance | None, response: int
) -> Statistics:
    """R², adjusted R² and the test of all slopes, from the Gram matrix. Uncentred without an intercept.

    The test leaves out effects after "|", and `r2_within` is the share explained of what they leave.
    An equation has none of them here: its Gram matrix holds the residuals in place of y.
    """
    factor, first = estimate.factor, int(rows.basis.design.intercept)
    assert factor is not None
    if rows.basis.design.origin is not None:
        return {}
    n, y, slopes = rows.totals.n, rows.width + response, factor.rank - first
    rss, df = estimate.response(response).objective, rows.df - factor.rank
    # Summing the explained squares, and not subtracting the residual ones, keeps a small R² accurate.
    explained = float(np.square(factor.gram[y, : rows.width] @ factor.whiten[:, first:]).sum())
    mean = factor.gram[0, y] / factor.gram[0, 0] if first else 0.0
    total = float(factor.gram[y, y] - factor.gram[0, y] * mean)
    explained = total - rss if rss < total / 2 else explained
    within, listed = {}, False
    if rows.basis.design.absorbed:
        from phifit.absorbed.design import absorbed_in

        design = absorbed_in(rows.basis.design)
        total, constant = design.total_squares, int(design.listed is None or design.listed.intercept)
        if not constant:
            total += float(design.elimination.totals @ design.tables[:, -1]) ** 2 / rows.totals.total_weight
        explained_by_all = max(total - rss, explained)
        if listed := design.listed is not None:
            explained, slopes = explained_by_all, slopes + design.absorbed - constant
        elif explained + rss > 0:
            within = {"r2_within": explained / (explained + rss)}
    else:
        explained_by_all, constant = explained, first
    if not explained_by_all + rss > 0:
        return {}
    unexplained = rss / (explained_by_all + rss)
    statistics = {"r2": explained_by_all / (explained_by_all + rss)}
    if df > 0:
        statistics["adj_r2"] = 1 - unexplained * (n - constant) / df
    statistics |= within
    if df <= 0 or slopes == 0 or is_exact(factor, rss, response):
        return statistics
    test = None
    if errors is None or errors.method == "classical":
        f = explained / slopes / (rss / df)
        test = Test(f, slopes, df, f_tail(f, slopes, df))
    elif errors.root is not None and not (errors.unmeasured or listed):
        at = first + np.flatnonzero(factor.kept[first:])
        root = errors.root if errors.root.ndim == 2 else errors.root[response]
        test = wald_test(np.atleast_2d(estimate.coef)[response, at], root[at], errors.df)
    if test:
        statistics |= {"f": test.statistic, "f_df1": slopes, "f_df2": test.df2, "f_p_value": test.p_value}
    return statistics


def likelihood(rows: Rows, rss: float, rank: int) -> Statistics:
    """The Gaussian log-likelihood, and AIC and BIC, which count an estimated spread. Weights cost a sweep."""
    n, known, rule = rows.totals.n, rows.weighting.known_spread, rows.weighting.rule
    if not (rss > 0 and n > rank):
        return {}
    log_weights = 0.0 if rows.weighting.weights is None else rows.sweep(_log_weights)
    loglik = float(log_weights - n * np.log(2 * np.pi) - (rss if known else n * (np.log(rss / n) + 1))) / 2
    parameters = rank + (0 if known else 3 if rule and rule.curve else 1)
    return {
        "loglik": loglik,
        "aic": 2 * parameters - 2 * loglik,
        "bic": float(np.log(n)) * parameters - 2 * loglik,
    }


def residual_statistics(residuals: Residuals) -> Statistics:
    statistics = {"durbin_watson": residuals.durbin_watson}
    if (spread := residuals.spread) is None:
        return statistics
    names = "breusch_pagan", "breusch_pagan_df", "breusch_pagan_p_value"
    return dict(zip(names, spread[:3], strict=True)) | statistics


def explained_share(problem: Problem, estimate: Estimate) -> Statistics:
    """1 − loss / the loss of the best constant: R², or Koenker and Machado's (1999) for a quantile."""
    rows, loss, constant = problem.rows, problem.loss, 0.0
    if not loss.quadratic and (loss.has_scale or not loss.bounded_score):
        return {}
    design = rows.basis.design
    centred = design.intercept or design.origin is not None
    if design.absorbed:
        from phifit.absorbed.design import absorbed_in

        centred = (listed := absorbed_in(design).listed) is None or listed.intercept
    if centred and loss.quadratic:
        constant = rows.sweep(_response_total) / rows.totals.total_weight
    elif centred:
        constant = float(order_statistics(rows, _response, [loss.level * rows.totals.total_weight])[0])
    fitted, null = rows.sweep(partial(_losses, loss, estimate.coef, constant))
    return {"r2" if loss.quadratic else "pseudo_r2": 1 - fitted / null} if null > 0 else {}


def _log_weights(block: Block) -> float:
    assert block.weights is not None
    return float(scaled(np.log(block.weights), block.counts).sum())


def _response(block: Block) -> tuple[Floats, Floats | None]:
    return block.design.explained(block.chunk) - block.centre[0, block.width], block.total_weight


def _response_total(block: Block) -> float:
    return float(scaled(*_response(block)).sum())


def _losses(loss: Loss, coef: Floats, constant: float, block: Block) -> tuple[float, ...]:
    both = block.residuals(coef), _response(block)[0] - constant
    return tuple(float(scaled(loss.value(r, 1.0, 1.0), block.total_weight).sum()) for r in both)
