"""`phifit.fit` of an equation as a regressor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from phifit.api.fit import fit
from phifit.arrays import Floats
from phifit.data.alignment import shared_index
from phifit.data.open import is_table, open_table
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.grammar import pointing_into, read_side
from phifit.objective.problem import Loss
from phifit.sklearn.validation import as_matrix, checked_counts, checked_response, missing_error


@dataclass(repr=False, eq=False)
class EquationRegressor(RegressorMixin, BaseEstimator):
    """An equation, fitted with no starting values. The other parameters are those of `phifit.fit`.

    `equation` is the right side alone. It names the columns of a frame, which may hold categories; those of
    an array are `x0`, `x1`, and so on, or `x` for the first. After a leading "~" it lists a formula's terms.

    Attributes:
        params_: The value of each parameter, by name; NaN where the data does not determine it.
        objective_, scale_: As `objective` and `scale` of `phifit.Fit`.
        notes_: What the fit noted, without the diagnostics that would take another pass over X.

    >>> x = np.arange(6.0)[:, None]
    >>> decay = EquationRegressor("a*exp(-k*x)").fit(x, 3 * np.exp(-x[:, 0] / 2))
    >>> {name: round(value, 6) for name, value in decay.params_.items()}
    {'a': 3.0, 'k': 0.5}
    """

    equation: str = "a + b*x"
    _: KW_ONLY
    loss: str | Loss = "l2"
    constraints: str | Sequence[str] | None = None
    start: Mapping[str, float] | None = None
    weights: str | None = None
    seed: int = 0
    threads: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one column y. `sample_weight` says how many times each row counts."""
        shared_index({"X": X, "y": y, "sample_weight": sample_weight})
        y, columns = column_or_1d(checked_response(self, y), warn=True), self._columns(X, fitting=True)
        response, options = self._response(columns), self.get_params(deep=False)
        right = options.pop("equation").strip()
        text = f"{response} {right}" if right.startswith("~") else f"{response} = {right}"
        data, counts = {**columns, response: y}, checked_counts(sample_weight, len(y))
        try:
            found = fit(text, data, counts=counts, se=None, progress=False, **options)
        except DataError as error:
            if len(y) > 1:
                raise
            raise DataError(error.code, "X has 1 sample. ", error.note) from error
        if found.totals.missing:
            raise missing_error(found.totals.missing_places[0])
        self.model_, self.notes_ = replace(found.model, strict=False), found.fit_notes
        self.params_ = dict(zip(found.names, found.coef.tolist(), strict=True))
        self.objective_, self.scale_ = found.objective, found.scale
        return self

    def predict(self, X: Any) -> Floats:
        """One value per row."""
        check_is_fitted(self, "model_")
        values = self.model_.predict(self._columns(X, fitting=False))
        if not (finite := np.isfinite(values)).all():
            row = int(finite.argmin())
            fact = (
                f"The prediction is NaN or infinite at row {row}, where an input is missing or the equation"
            )
            raise DataError(
                "missing_value", f"{fact} is not defined. Impute the value, or leave the row out."
            )
        return values

    def __sklearn_tags__(self) -> Any:
        """An equation is written for its data, and need not suit any other."""
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags

    def _columns(self, X: Any, fitting: bool) -> dict[str, Any]:
        named = hasattr(X, "columns") and is_table(X) and all(isinstance(name, str) for name in X.columns)
        values = X if named else as_matrix(self, X)
        if not (named or isinstance(values, np.ndarray)):
            raise DataError("unusable_type", "An equation takes dense input, not sparse. Pass X.toarray().")
        validate_data(self, values, reset=fitting, skip_check_array=True)
        names = getattr(self, "feature_names_in_", None)
        if names is not None and named:
            return {name: X[name] for name in open_table(X).names}
        matrix = as_matrix(self, values)
        if not np.isfinite(matrix).all():
            fact = f"X contains NaN or infinity at row {np.argwhere(~np.isfinite(matrix))[0, 0]}."
            raise DataError("missing_value", f"{fact} Put an imputer in the pipeline, or use phifit.fit.")
        if names is not None:
            return dict(zip(names, matrix.T, strict=True))
        columns = {f"x{j}": column for j, column in enumerate(matrix.T)}
        return columns | ({"x": matrix[:, 0]} if "x" in self._names() else {})

    def _names(self) -> tuple[str, ...]:
        """Those in the equation, whether of columns or of parameters."""
        text = self.equation.strip().removeprefix("~") if isinstance(self.equation, str) else "="
        if _has_left_side(text):
            advice = f'The equation is {self.equation!r}. Give its right side alone, as in "a*exp(-k*x)".'
            raise FormulaError("bad_formula", advice)
        with pointing_into(text):
            return read_side(text).columns()

    def _response(self, columns: Mapping[str, Any]) -> str:
        """A name for y that the equation does not use. An `x3` that X lacks must not pass for a parameter."""
        used = self._names()
        numbered = (name for name in used if name[0] == "x" and name[1:].isdigit() and name not in columns)
        if not hasattr(self, "feature_names_in_") and (absent := list(numbered)):
            fact = f"X has {self.n_features_in_} feature(s), so there is no column {quoted(absent)}."
            raise DataError("wrong_width", f"{fact} Give a parameter another name.")
        name = "y"
        while name in used or name in map(str.lower, columns):
            name += "_"
        return name


def _has_left_side(text: str) -> bool:
    """A keyword's "=" is inside brackets."""
    left = re.split("[=~]", bare := re.sub("`[^`]*`", "", text))[0]
    return left != bare and left.count("(") == left.count(")")
