"""Confidence and prediction intervals at new inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.weighting import WeightRule
from phifit.errors import OptionError, suggestion
from phifit.inference.distributions import check_level, t_multiplier
from phifit.inference.fitted import Fitted, testable_root
from phifit.inference.readings import Readings
from phifit.inference.spread_curve import spread_df
from phifit.models.base import Model
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.warning import warn

KINDS = ("confidence", "prediction")
_NO_SPREAD = Note(
    "undefined_spread",
    "The fit's rule gives no valid weight or sigma for some of the new rows, so their intervals are NaN.",
)


@dataclass(frozen=True, eq=False)
class Band:
    """fit ± t·√(‖φᵀ·root‖² + noise² / weight). `noise` is None for a confidence band."""

    model: Model
    root: Floats
    level: float
    df: float
    noise: float | None
    rule: WeightRule | None
    #: The spread of a row of weight one, from which the errors of absorbed effects follow.
    spread: float = 0.0
    errors: Covariance | None = None

    def of(self, new: Any, weights: Any = None, sigma: Any = None) -> Floats:
        """Rows × (fit, lower, upper). `weights` and `sigma` are a number, an array, a column or a rule."""
        return self.around(self.curve(new), new, weights, sigma)

    def around(self, curve: Floats, new: Any, weights: Any, sigma: Any) -> Floats:
        """As `of`, given the rows' `curve`."""
        fitted, error = curve
        spread = self.readings(new, fitted.size, weights, sigma).spread(self.model.design, new, fitted)
        if weights is None and sigma is None and (np.isnan(spread) & ~np.isnan(fitted)).any():
            warn(_NO_SPREAD)
        reach = self.reach(fitted, error, spread)
        return np.column_stack([fitted, fitted - reach, fitted + reach])

    def curve(self, new: Any) -> Floats:
        """The fitted values, and their standard errors."""
        return self.model.evaluate(self._fit_and_error, new).T

    def linearised(self, name: str) -> tuple[Model, Floats]:
        """A model whose Jacobian, times the root, gives the error of slopes in this input."""
        ends = (self.errors and self.errors.ends) or {}
        return self.model, np.hstack([self.root, ends[name]]) if name in ends else self.root

    def readings(self, new: Any, size: int, weights: Any, sigma: Any) -> Readings:
        if self.noise is not None:
            return Readings.of(self.rule, self.model.design, new, size, weights, sigma)
        if weights is None and sigma is None:
            return Readings(None)
        given = Option("weights" if sigma is None else "sigma")
        needed = Option("interval", "prediction", 'kind="prediction"')
        raise OptionError("unused_option", given, " sets the spread of new rows, so it needs ", needed, ".")

    def reach(self, fitted: Floats, error: Floats, spread: Floats | float) -> Floats:
        """Half the band's width. A spread that was estimated is less sure where few rows bear on it."""
        df: Floats | float = self.df
        if self.rule is not None and self.rule.curve is not None:
            df = np.minimum(df, spread_df(self.rule.curve, fitted))
        return t_multiplier(self.level, df) * (
            error if self.noise is None else np.hypot(error, self.noise * spread)
        )

    def _fit_and_error(self, block: Block) -> Floats:
        if block.codes is None:
            variances = self.model.jacobian(block).squared_norms(self.root)
        else:
            from phifit.inference.errors.listed import fitted_variances

            variances = fitted_variances(self.root, self.errors, self.spread, block)
        return np.column_stack([self.model.fitted(block), np.sqrt(variances)])


def check_band(loss: Loss, kind: str, level: float) -> None:
    """Refuse a band that no fit by this loss has."""
    if kind not in KINDS:
        hint = suggestion(str(kind), KINDS, "kinds")
        raise OptionError("bad_option", f'There is no interval of the kind "{kind}". {hint}')
    if kind == "prediction" and not loss.has_scale and not loss.why_irregular:
        raise OptionError(
            "no_spread",
            f'A fit by the loss "{loss.name}" says nothing of the spread of new rows, so it has no '
            "prediction interval. Use ",
            Option("interval", "confidence", 'kind="confidence"'),
            ", or ",
            Option("quantiles", "0.025,0.975", "fit_quantiles(formula, data, [0.025, 0.975])"),
            ".",
        )
    check_level(level)


def band(fit: Fitted, kind: str, level: float) -> Band:
    """The fit's band of this kind."""
    check_band(fit.loss, kind, level)
    root, df = testable_root(fit, "Intervals are")
    # A model file from before rules were kept says only that there were weights.
    rule = fit.weight_rule or (WeightRule("weights") if fit.weighted else None)
    spread = 1.0 if rule and rule.option == "sigma" else fit.scale
    of_effects = (fit.errors and fit.errors.effect_spread) or spread
    if of_effects is None and fit.model.design.absorbed:
        raise OptionError("no_spread", "The fit's absorbed effects have no errors, so it has no interval.")
    # A robust scale is biased where levels have few rows, and the spread of their scores is not.
    known = rule and rule.option == "sigma"
    noise = None if kind == "confidence" else spread if known or spread is None else of_effects
    return Band(fit.model, np.ascontiguousarray(root), level, df, noise, rule, of_effects or 0.0, fit.errors)


def why_no_band(fit: Fitted, kind: str) -> Note | None:
    """Why the fit has no band of this kind, if it has none."""
    try:
        band(fit, kind, 0.95)
    except OptionError as error:
        if kind not in KINDS:
            raise
        return error.note
    return None
