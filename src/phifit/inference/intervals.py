"""Confidence and prediction intervals at new inputs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.arrays import array_column
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk
from phifit.errors import DataError, OptionError, suggestion
from phifit.inference.distributions import t_multiplier
from phifit.inference.fitted import Fitted, testable_root
from phifit.models.base import Model
from phifit.notes import Note, Option
from phifit.rows.block import Block
from phifit.warning import warn

KINDS = ("confidence", "prediction")
UNIT_WEIGHT = Note(
    "unit_weight",
    "This fit has weights, so the spread of a new reading depends on its own weight, which was taken to "
    "be 1. Give the new readings' weights, on the scale of the fit's.",
)


@dataclass(frozen=True, eq=False)
class Band:
    """fit ± multiplier·√(‖φᵀ·root‖² + noise² / weight). `noise` is None for a confidence band."""

    model: Model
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
        fitted, error = self.model.evaluate(self._fit_and_error, new).T
        if self.noise is not None:
            noise = self.noise if weights is None else self.noise / np.sqrt(_checked(weights, fitted))
            error = np.hypot(error, noise)
        elif weights is not None:
            needed = Option("interval", "prediction", 'kind="prediction"')
            raise OptionError(
                "unused_option", Option("weights"), " sets the spread of new rows, so it needs ", needed, "."
            )
        return np.column_stack([fitted, fitted - self.multiplier * error, fitted + self.multiplier * error])

    def _fit_and_error(self, block: Block) -> Floats:
        variances = self.model.jacobian(block).squared_norms(self.root)
        return np.column_stack([self.model.fitted(block), np.sqrt(variances)])


def band(fit: Fitted, kind: str, level: float) -> Band:
    """The fit's band of this kind."""
    if kind not in KINDS:
        hint = suggestion(str(kind), KINDS, "kinds")
        raise OptionError("bad_option", f'There is no interval of the kind "{kind}". {hint}')
    if kind == "prediction" and not fit.loss.has_scale and not fit.loss.why_irregular:
        raise OptionError(
            "no_spread",
            f'A fit by the loss "{fit.loss.name}" says nothing of the spread of new rows, so it has no '
            "prediction interval. Use ",
            Option("interval", "confidence", 'kind="confidence"'),
            ", or ",
            Option("quantiles", "0.025,0.975", "fit_quantiles(formula, data, [0.025, 0.975])"),
            ".",
        )
    root, df = testable_root(fit, "Intervals are")
    noise = fit.scale if kind == "prediction" else None
    return Band(fit.model, np.ascontiguousarray(root), t_multiplier(level, df), noise, fit.weighted)


def why_no_band(fit: Fitted, kind: str) -> Note | None:
    """Why the fit has no band of this kind, if it has none."""
    try:
        band(fit, kind, 0.95)
    except OptionError as error:
        if kind not in KINDS:
            raise
        return error.note
    return None


def _named_weights(name: str, new: Any) -> Floats:
    if not is_table(new):
        raise OptionError(
            "bad_weight",
            Option("weights", name),
            " names a column, but the new inputs have no names. Pass the values.",
        )
    source = open_table(new).select([name])
    if source.types[name].kind not in ("number", "duration"):
        raise DataError("bad_weight", f'The weights "{name}" are not numbers. Give a numeric column.')
    return np.concatenate(source.sweep(partial(_column, name)))


def _column(name: str, chunk: Chunk) -> list[Floats]:
    return [chunk.columns[name]]


def _checked(weights: Any, fitted: Floats) -> Floats:
    values = array_column("weights", [weights] if np.isscalar(weights) else weights).values.astype(float)
    if values.shape != fitted.shape and not np.isscalar(weights):
        raise DataError(
            "bad_weight", f"There are {values.size:,} weights for {fitted.size:,} rows. Give one for each."
        )
    if (bad := np.flatnonzero((values <= 0) | np.isinf(values))).size:
        raise DataError(
            "bad_weight", f"The weight at row {bad[0]} is {values[bad[0]]:g}. Give finite, positive weights."
        )
    return values
