"""scikit-learn's rules for X, y and sample_weight, applied without reading or copying numeric data.

Missing and infinite values are not looked for here: the fit's own sweep finds them.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from phifit.data.columns import library_of
from phifit.errors import DataError

#: Weights that average no more than this are shares and not counts: taken as counts, they would leave too few
#: rows to estimate a scale or to place knots.
SHARES = 0.25


class SparseEstimator(BaseEstimator):
    """One that takes sparse matrices too."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def unmasked(values: Any) -> Any:
    """NaN in the place of a masked value. scikit-learn's checks would drop the mask and keep the value."""
    return np.ma.filled(values.astype(float), np.nan) if isinstance(values, np.ma.MaskedArray) else values


def checked_inputs(estimator: Any, X: Any, *, fitting: bool) -> Any:
    """X as phifit is to see it: named columns if the estimator is fitted to such, else a matrix."""
    values = X if _is_numeric_frame(X) else as_matrix(estimator, X)
    validate_data(estimator, X if hasattr(X, "columns") else values, reset=fitting, skip_check_array=True)
    if (names := getattr(estimator, "feature_names_in_", None)) is None:
        return as_matrix(estimator, values)
    if hasattr(values, "columns") and list(values.columns) == list(names):
        return values
    matrix = as_matrix(estimator, values)
    if not isinstance(matrix, np.ndarray):
        raise DataError(
            "type_mismatch",
            "X is sparse, but the estimator was fitted to a data frame. Pass a frame here too.",
        )
    return dict(zip(names, matrix.T, strict=True))


def as_matrix(estimator: Any, X: Any) -> Any:
    """A two-dimensional array or CSR matrix of numbers, in whatever type and layout it came."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X
    try:
        return check_array(
            unmasked(X), accept_sparse="csr", ensure_all_finite=False, estimator=estimator, input_name="X"
        )
    except ValueError as error:
        remedy = ". Encode categories first, or use a formula." if "convert string" in str(error) else ""
        raise DataError("unusable_type", f"{error}{remedy}") from None


def checked_response(estimator: Any, y: Any) -> np.ndarray:
    if y is None:
        raise DataError(
            "missing_response",
            f"{type(estimator).__name__} requires y to be passed, but the target y is None.",
        )
    y = unmasked(y)
    if isinstance(y, np.ndarray) and y.ndim in (1, 2) and y.size and y.dtype.kind in "fiub":
        return y
    return check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name="y")


def checked_counts(sample_weight: Any, size: int) -> np.ndarray | None:
    """One count per row; a lone number stands for every row. Shares are scaled to average 1."""
    if sample_weight is None:
        return None
    counts = np.asarray(unmasked(sample_weight), dtype=np.float64)
    if counts.shape not in ((), (size,)):
        raise DataError(
            "bad_shape",
            f"sample_weight has the shape {counts.shape}. Give one value for each of {size:,} rows.",
        )
    if not (counts.flat[0] or counts.any()):
        raise DataError(
            "no_rows", "Every sample weight is zero, which leaves no rows. Give some a positive weight."
        )
    counts = counts if counts.ndim else np.full(size, counts)
    mean = counts.sum() / np.count_nonzero(counts)
    if np.isnan(mean) and np.isnan(counts).any():
        raise missing_error(f"row {np.isnan(counts).argmax()} of sample_weight")
    return counts / mean if 0 < mean <= SHARES and counts.min() >= 0 else counts


def missing_error(place: str) -> DataError:
    return DataError(
        "missing_value",
        f"The input contains NaN at {place}. Put an imputer in the pipeline, or use phifit.fit, "
        "which leaves such rows out.",
    )


def _is_numeric_frame(X: Any) -> bool:
    library = library_of(X) if hasattr(X, "columns") else None
    if library not in ("pandas", "polars") or 0 in getattr(X, "shape", (0,)):
        return False
    if library == "pandas":
        return all(dtype.kind in "fiub" for dtype in X.dtypes.tolist())
    return all(dtype.is_numeric() for dtype in X.dtypes)
