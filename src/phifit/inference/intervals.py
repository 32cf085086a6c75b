"""Confidence and prediction intervals at new inputs."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.arrays import array_column
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk
from phifit.errors import DataError, OptionError, suggestion
from phifit.inference.covariance import why_untestable
from phifit.inference.distributions import t_multiplier
from phifit.rows.block import Block
from phifit.warning import warn

if TYPE_CHECKING:
    from phifit.models.linear import LinearModel
    from phifit.results.fit import Fit

KINDS = ("confidence", "prediction")
UNIT_WEIGHT = (
    "This fit has weights, so the spread of a new reading depends on its own weight, which was taken to "
    "be 1. Give the new readings' weights, on the scale of the fit's."
)


@dataclass(frozen=True, eq=False)
class Band:
    """fit ± multiplier·√(‖φᵀ·root‖² + noise² / weight). `noise` is None for a confidence band."""

    model: "LinearModel"
    root: Floats
    multiplier: float
    noise: float | None
    weighted: bool

    def of(self, new: Any, weights: Any = None) -> Floats:
        """Rows × (fit, lower, upper). `weights` is a number, an array or a column's name."""
        if isinstance(weights, str):
            weights = _named_weights(weights, new)
        if weights is None and self.weighted and self.noise is not None:
            warn(UNIT_WEIGHT)
        return self._ends(self.model.evaluate(self._fit_and_error, new), weights)

    def _fit_and_error(self, block: Block) -> Floats:
        return np.column_stack([self.model.fitted(block), np.sqrt(block.squared_norms(self.root))])

    def _ends(self, values: Floats, weights: Any) -> Floats:
        fitted, error = values.T
        if self.noise is not None:
            error = np.hypot(
                error, self.noise / (1.0 if weights is None else np.sqrt(_checked(weights, fitted)))
            )
        elif weights is not None:
            raise OptionError('weights= sets the spread of new rows, so it needs kind="prediction".')
        return np.column_stack([fitted, fitted - self.multiplier * error, fitted + self.multiplier * error])


def band(fit: "Fit", kind: str, level: float) -> Band:
    """The fit's band of this kind."""
    if (reason := why_no_band(fit, kind)) is not None:
        raise OptionError(reason)
    assert fit.errors is not None and fit.errors.root is not None
    root = np.ascontiguousarray(fit.errors.root)
    noise = fit.scale if kind == "prediction" else None
    return Band(fit.model, root, t_multiplier(level, fit.errors.df), noise, fit.weighted)


def why_no_band(fit: "Fit", kind: str) -> str | None:
    """Why the fit has no band of this kind, if it has none."""
    if kind not in KINDS:
        raise OptionError(
            f'There is no interval of the kind "{kind}". {suggestion(str(kind), KINDS, "kinds")}'
        )
    if fit.coef.ndim > 1:
        return "Intervals are for one response at a time. Fit that column of y alone."
    if kind == "prediction" and fit.loss.family == "quantile":
        return (
            "One quantile says nothing of the spread of new rows, so it has no prediction interval. "
            'Use kind="confidence", or fit_quantiles(formula, data, [0.025, 0.975]).'
        )
    return why_untestable(fit.errors, fit.loss, fit.penalty)


def _named_weights(name: str, new: Any) -> Floats:
    if not is_table(new):
        raise OptionError(
            f'weights="{name}" names a column, but the new inputs have no names. Pass the values.'
        )
    source = open_table(new).select([name])
    if source.types[name].kind not in ("number", "duration"):
        raise DataError(f'The weights "{name}" are not numbers. Give a numeric column.')
    return np.concatenate(source.sweep(partial(_column, name)))


def _column(name: str, chunk: Chunk) -> list[Floats]:
    return [chunk.columns[name]]


def _checked(weights: Any, fitted: Floats) -> Floats:
    values = array_column("weights", [weights] if np.isscalar(weights) else weights).values.astype(float)
    if values.shape != fitted.shape and not np.isscalar(weights):
        raise DataError(f"There are {values.size:,} weights for {fitted.size:,} rows. Give one for each.")
    if (bad := np.flatnonzero((values <= 0) | np.isinf(values))).size:
        raise DataError(f"The weight at row {bad[0]} is {values[bad[0]]:g}. Give finite, positive weights.")
    return values
