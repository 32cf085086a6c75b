"""`phifit.fit` and `phifit.fit_kernel` as regressors."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from phifit.api.fit import fit
from phifit.arrays import Floats
from phifit.data.alignment import shared_index
from phifit.errors import DataError, OptionError, suggestion
from phifit.losses.registry import as_loss
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss
from phifit.sklearn.validation import (
    SparseEstimator,
    checked_counts,
    checked_inputs,
    checked_response,
    missing_error,
)


@dataclass(repr=False, eq=False, kw_only=True)
class _Base(MultiOutputMixin, RegressorMixin, SparseEstimator):
    """Keeps the fitted functions alone, one for each column of y, and so no reference to the data."""

    intercept: bool = True
    seed: int = 0
    threads: int | None = None

    def predict(self, X: Any) -> Floats:
        """One value per row, or rows × responses if y had two dimensions."""
        if not hasattr(self, "models_"):
            check_is_fitted(self, "models_")
        X = checked_inputs(self, X, fitting=False)
        columns = [model.predict(X) for model in self.models_]
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        if np.isnan(values.min()):
            raise missing_error(f"row {np.argwhere(np.isnan(values))[0, 0]}")
        return values if self._flat else values.reshape(len(values), -1)

    def _fit_each(
        self, fitter: Callable[..., Any], X: Any, y: Any, sample_weight: Any, together: bool = False
    ) -> list[Any]:
        """The fit of each column of y; or, if they can be fitted `together`, the one fit of all."""
        shared_index({"X": X, "y": y, "sample_weight": sample_weight})
        y, X = checked_response(self, y), checked_inputs(self, X, fitting=True)
        counts = checked_counts(sample_weight, len(y))
        whole = y.ndim == 1 or (together and not hasattr(self, "feature_names_in_"))
        options = {each.name: vars(self)[each.name] for each in fields(self)}
        fits: list[Any] = []
        for response in [y] if whole else y.T:
            try:
                fits.append(fitter(X, response, counts=counts, progress=False, **options))
            except DataError as error:
                if len(y) > 1:
                    raise
                raise DataError(error.code, "X has 1 sample. ", error.note) from error
            if (totals := fits[-1].totals).missing:
                raise missing_error(totals.missing_places[0])
        self.models_, self._flat = [each.model for each in fits], y.ndim == 1
        self.notes_ = tuple(dict.fromkeys(note for each in fits for note in each.fit_notes))
        self.objective_ = self._shaped([each.objective for each in fits])
        return fits

    def _shaped(self, values: list[Any]) -> Any:
        """A number for a flat y, else one per response; None for what the model does not have."""
        return values[0] if self._flat or values[0] is None else np.hstack(values)


@dataclass(repr=False, eq=False)
class Regressor(_Base):
    """A linear model with any of phifit's losses; by default, unpenalised least squares.

    The parameters are those of `phifit.fit`. The fields of a loss, penalty or solver can be set and
    searched like those of a nested estimator: `penalty__strength`, `loss__tau`. `weights` is a rule
    such as `"auto"` or `"1/fitted**2"`, which holds for whichever rows a fold has.

    Attributes:
        coef_: One per column of X, or responses × columns if y had two dimensions; 0 for a redundant column.
        intercept_: A NumPy scalar, or one per response.
        strength_: The penalty's strength, as given or as chosen; None without a penalty.
        objective_, scale_: As `objective` and `scale` of `phifit.Fit`.
        notes_: What the fit noted, without the diagnostics that would take another pass over X.

    >>> line = Regressor(loss="l2").fit([[0], [1], [2]], [1, 3, 5])
    >>> line.intercept_, line.coef_
    (np.float64(1.0), array([2.]))
    """

    loss: str | Loss = "l2"
    _: KW_ONLY
    penalty: Penalty | str | None = None
    constraints: str | Sequence[str] | None = None
    weights: str | None = None
    solver: str | GradientDescent = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y, which has one column or several. `sample_weight` says how many times each row counts."""
        extras = self.penalty is not None or self.constraints or self.solver != "auto" or self.weights
        together = as_loss(self.loss).quadratic and not extras
        fits = self._fit_each(partial(fit, se=None), X, y, sample_weight, together)
        self.models_ = [replace(model, strict=False) for model in self.models_]
        coef: Any = np.vstack([each.coef for each in fits])
        coef[np.isnan(coef)] = 0.0
        slopes = coef[:, -self.n_features_in_ :]
        offsets = coef[:, 0] if slopes.size < coef.size else np.zeros(len(coef))
        self.coef_, self.intercept_ = (slopes[0], offsets[0]) if self._flat else (slopes, offsets)
        self.scale_ = self._shaped([each.scale for each in fits])
        self.strength_ = self._shaped([each.penalty and each.penalty.strength for each in fits])
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, also the fields of those that are records."""
        params: dict[str, Any] = super().get_params(deep=False)
        records = params.items() if deep else ()
        return params | {
            f"{name}__{key}": getattr(value, key) for name, value in records for key in _keys(value)
        }

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A record is frozen, so setting a field replaces it with a changed copy."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for path in (path for path in params if "__" in path):
            if path not in (known := self.get_params()):
                raise OptionError(
                    "bad_option",
                    f'{self!r} has no parameter "{path}". {suggestion(path, known, "parameters")} '
                    "A field can be set only on an object, as in Regressor(penalty=Ridge()).",
                )
            name, key = path.split("__")
            setattr(self, name, replace(known[name], **{key: params[path]}))
        return self


@dataclass(repr=False, eq=False)
class KernelRegressor(_Base):
    """Kernel regression, tuned by default. The parameters are those of `phifit.fit_kernel`.

    Attributes:
        kernel_, bandwidth_, strength_: As given or as chosen; one per response if y had two dimensions.
        bandwidths_: That of each column of X, or responses × columns.
        intercept_, objective_, notes_: As `intercept`, `objective` and `notes` of the kernel fit.

    >>> x = np.linspace(0, 6, 40)[:, None]
    >>> KernelRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]]).round(2)
    array([1.])
    """

    kernel: str = "auto"
    _: KW_ONLY
    loss: str | Loss = "l2"
    bandwidth: float | str | Sequence[float] = "auto"
    strength: float | str = "auto"
    standardize: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit y, which has one column or several. `sample_weight` says how many times each row counts."""
        from phifit.api.kernel import fit_kernel

        fits = self._fit_each(fit_kernel, X, y, sample_weight)
        self.kernel_ = self._shaped([each.kernel for each in fits])
        widths = np.array([list(each.bandwidths.values()) for each in fits])
        self.bandwidths_ = widths[0] if self._flat else widths
        self.bandwidth_ = self._shaped([each.bandwidth for each in fits])
        self.strength_ = self._shaped([each.strength for each in fits])
        self.intercept_ = self._shaped([np.float64(each.intercept) for each in fits])
        return self


def _keys(value: Any) -> list[str]:
    is_record = is_dataclass(value) and not isinstance(value, type)
    return [field.name for field in fields(value) if field.init] if is_record else []
