"""What known standard deviations give: errors that are not rescaled by the residuals, and χ²."""

from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.inference.distributions import chi2_tail
from phifit.linalg.whitening import scaled, weighted_residuals
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem
from phifit.rows.block import Block

METHOD = "known-sigma"
#: χ² is remarked on if it is this far out in either tail, and the scatter is off by this factor.
UNLIKELY, NOTABLE = 0.005, 1.1
#: Midpoints of equal steps over ±8 standard deviations.
_GRID = (np.arange(4000) + 0.5) / 250 - 8


def spread_power(loss: Loss) -> float:
    """Dividing each residual by its spread s is a weight of 1/s², or of 1/sᵖ where weights multiply |r|ᵖ."""
    return 2.0 if loss.weights_are_precisions else loss.degree


def takes_known_errors(problem: Problem, method: str) -> bool:
    """Whether the errors follow from sigma. Other methods, and losses with no scale, measure them."""
    weighting = problem.rows.weighting
    usual = method in ("auto", "classical") and weighting.cluster is None
    return weighting.known_spread and usual and problem.loss.has_scale and not problem.penalised


def known_covariance(problem: Problem, estimate: Estimate) -> Covariance:
    root, responses = unit_root(problem, estimate), problem.rows.responses
    return Covariance(METHOD, root if responses == 1 else np.array([root] * responses), np.inf)


def unit_root(problem: Problem, estimate: Estimate) -> Floats:
    """A root of (ΦᵀWΦ)⁻¹, over the loss's efficiency at the normal. Rows that it rejects add nothing."""
    rows, loss, factor = problem.rows, problem.loss, estimate.factor
    assert factor is not None
    root = factor.whiten
    if not loss.quadratic:
        density = np.exp(-np.square(_GRID) / 2)
        score, mean = loss.score(_GRID, 1.0, 1.0), partial(np.average, weights=density)
        variance = mean(score / _GRID) * mean(np.square(score)) / mean(score * _GRID) ** 2
        scale = float(np.nan_to_num(estimate.scale or 0.0)) or 1.0  # Without spare rows it is NaN.
        gram = rows.sweep(partial(_resistant_gram, loss, estimate.coef, scale, root))
        values, vectors = np.linalg.eigh(gram)
        root = root @ vectors * np.sqrt(variance / values.clip(1e-30))
    return root


def _resistant_gram(loss: Loss, coef: Floats, scale: float, whiten: Floats, block: Block) -> Floats:
    u = np.abs(weighted_residuals(block, block.residuals(coef)) / scale).clip(1e-8)
    gram = block.gram(scaled(loss.score(u, 1.0, 1.0) / u, block.total_weight))
    return whiten.T @ gram[: block.width, : block.width] @ whiten


def chi_square(problem: Problem, estimate: Estimate) -> float | Floats | None:
    """Σ (r/σ)², for each response. It means nothing about a quantile or an expectile off the centre."""
    loss, each = problem.loss, estimate.responses
    if loss.level != 0.5:
        return None
    if loss.quadratic and not problem.penalised:
        return np.array([one.objective for one in each]) if each else estimate.objective
    return problem.rows.sweep(partial(_squares, estimate.coef, 2 / spread_power(loss)))


def _squares(coef: Floats, power: float, block: Block) -> float:
    assert block.weights is not None
    return float(scaled(np.square(block.residuals(coef)) * block.weights**power, block.counts).sum())


def chi_square_statistics(chi2: float | Floats, df: float) -> dict[str, float | Floats]:
    tails = [chi2_tail(one, df) if df > 0 else np.nan for one in np.ravel(chi2)]
    return {"chi2": chi2, "chi2_p_value": np.array(tails) if np.ndim(chi2) else tails[0]}


def known_spread_notes(
    problem: Problem, estimate: Estimate, errors: Covariance | None, chi2: object
) -> tuple[Note, ...]:
    """That sigma is at odds with the scatter, or that the errors do not rest on it."""
    if errors is None or errors.root is None:
        return ()
    if errors.method != METHOD:
        text = (
            f" weighs the rows, but the {errors.method} standard errors measure the scatter for themselves."
        )
        return (Note("sigma_relative", Option("sigma"), text),)
    if not isinstance(chi2, float) or (df := problem.rows.totals.n - estimate.df) <= 0:
        return ()
    # A robust fit is judged on the bulk of the rows, by a scale that is about half as efficient.
    ratio, df = (np.sqrt(chi2 / df), df) if problem.loss.quadratic else (estimate.scale or 0.0, df / 2)
    if UNLIKELY < chi2_tail(df * ratio**2, df) < 1 - UNLIKELY or 1 / NOTABLE < ratio < NOTABLE:
        return ()
    text = (
        f"The scatter is {ratio:.3g} times what sigma says, which is beyond chance, so the standard "
        f"errors may be too {'small' if ratio > 1 else 'large'}. Check sigma and the model; or use "
    )
    return (
        Note(
            "sigma_mismatch",
            text,
            *_as_weights(problem),
            ", which takes the scale from the data.",
            ratio=ratio,
        ),
    )


def _as_weights(problem: Problem) -> tuple[str, ...]:
    """The `weights` that give the same fit as this `sigma`."""
    rule = problem.rows.weighting.rule
    if rule is None or not rule.text or not (rule.columns or "fitted" in rule.text):
        return Option("weights"), " of 1/sigma**2 instead"
    sigma = (
        rule.text if rule.text.isidentifier() else f"`{rule.text}`" if rule.is_column else f"({rule.text})"
    )
    return Option("weights", f"1/{sigma}**2"), " instead"
