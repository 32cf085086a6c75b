"""How results say what their weights were."""

import numpy as np

from phifit.arrays import Floats
from phifit.data.weighting import WeightRule
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem


def weight_setting(rule: WeightRule | None, weighted: bool = False) -> list[str]:
    """The phrase, if any, for a summary's second line."""
    if rule is None:
        return ["weighted"] * weighted
    return [f"{rule.option} {rule.text}" if rule.text else f"{rule.option} given by row"]


def weight_values(rule: WeightRule | None) -> dict[str, str | None]:
    """`weights` and `sigma` for JSON: the text, "(values)" for an array, or None."""
    return {"weights": None, "sigma": None} | ({rule.option: rule.text or "(values)"} if rule else {})


def spread_of(
    problem: Problem, estimate: Estimate, errors: Covariance | None
) -> tuple[WeightRule | None, float | Floats | None, tuple[Note, ...]]:
    """The rule for a fit to keep, its χ², and the notes on either."""
    rule, notes = kept_rule(problem, estimate.scale)
    if rule is None or rule.option != "sigma":
        return rule, None, notes
    from phifit.inference.errors.known_spread import chi_square, known_spread_notes

    chi2 = chi_square(problem, estimate)
    return rule, chi2, known_spread_notes(problem, estimate, errors, chi2)


def kept_rule(problem: Problem, scale: float | None) -> tuple[WeightRule | None, tuple[Note, ...]]:
    """The rule with its typical sigma, and the note on what "auto" found."""
    rule = problem.rows.weighting.rule
    if rule is None or rule.option != "sigma":
        return rule, (_spread_note(rule, scale),) if rule and rule.is_auto else ()
    from phifit.inference.errors.known_spread import spread_power

    totals = problem.rows.totals
    return rule._replace(typical=(totals.n / totals.total_weight) ** (1 / spread_power(problem.loss))), ()


def _spread_note(rule: WeightRule, scale: float | None) -> Note:
    """What "auto" found. Without a scale, only the ratio of the spreads is known."""
    start = Option("weights", "auto"), " found "
    if (curve := rule.curve) is None:
        text = "too little evidence to estimate a varying spread, so the rows count alike."
        return Note("constant_spread", *start, text)
    from phifit.expressions.weight_rule import variances

    fitted = np.linspace(curve.low, curve.high, 201)
    sizes = np.sqrt(variances(curve, fitted))
    turns = [
        int(at)
        for at in (sizes.argmin(), sizes.argmax())
        if not 0.8 < sizes[at] / np.median([*sizes[[0, -1]], sizes[at]]) < 1.25
    ]
    at = [0, *turns, -1]
    sizes = sizes[at] * (scale or 1 / sizes[at].min())
    places = ", ".join(
        f"{float(f'{size:.3g}'):g} at {value:.6g}" for size, value in zip(sizes, fitted[at], strict=True)
    )
    text = (
        f"that the {'' if scale else 'relative '}standard deviation changes with the fitted value: {places}."
    )
    return Note("estimated_spread", *start, text, fitted=fitted[at].tolist(), sd=sizes.tolist())
