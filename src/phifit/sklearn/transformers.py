"""The formula language's `poly`, `rbf` and `bs` as transformers."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from phifit.arrays import Floats
from phifit.bases.polynomial import monomials
from phifit.data.alignment import shared_index
from phifit.data.arrays import open_arrays
from phifit.data.source import Chunk, MappedSource, Source
from phifit.data.weighting import Weighting
from phifit.errors import OptionError
from phifit.formula.design import FormulaDesign
from phifit.formula.learn import learn
from phifit.formula.parse import Formula
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.sklearn.validation import SparseEstimator, checked_counts, unmasked

DEFAULT_SPLINES = 8

_validated = partial(validate_data, accept_sparse="csr")


def _as_columns(X: Any, counts: Floats | None = None) -> Source:
    """A matrix as the columns x0, x1, ... A sparse one is made dense a chunk at a time."""
    matrix = open_arrays({"X": X} if counts is None else {"X": X, "counts": counts})
    names = [f"x{j}" for j in range(X.shape[1])]

    def split(chunk: Chunk) -> Chunk:
        rows = chunk.columns["X"] if isinstance(X, np.ndarray) else chunk.columns["X"].toarray()
        return chunk._replace(columns={**chunk.columns, **dict(zip(names, rows.T, strict=True))})

    source = MappedSource(matrix, split)
    source.types, source.size = {**matrix.types, **dict.fromkeys(names, matrix.types["X"])}, matrix.size
    return source


class _Features(TransformerMixin, SparseEstimator):
    """Terms of a formula over all columns of X, without the intercept."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the centres or knots. `sample_weight` says how many times each row counts."""
        shared_index({"X": X, "sample_weight": sample_weight})
        X = _validated(self, unmasked(X), ensure_min_samples=2)
        source = _as_columns(X, counts := checked_counts(sample_weight, X.shape[0]))
        weighting = Weighting(counts=None if counts is None else "counts")
        formula = Formula.of_text(self._terms([f"x{j}" for j in range(X.shape[1])]))
        self.design_ = self._kept(learn(formula, source, weighting, centre_products=False))
        return self

    def transform(self, X: Any) -> Floats:
        """The features, as rows × columns."""
        check_is_fitted(self)
        X, design = _validated(self, unmasked(X), reset=False), self.design_
        width = len(design.names)
        out, centre = np.empty((X.shape[0], width - 1), order="F"), WorkingBasis.unshifted(design).centre

        def fill(chunk: Chunk) -> None:
            block = Block(chunk, design, centre, fitting=False)
            out[chunk.rows : chunk.rows + chunk.size] = block.dense()[:, 1:]

        _as_columns(X).sweep(fill, width=width)
        return out

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each feature, in terms of the inputs' names."""
        check_is_fitted(self)
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self._names(list(map(str, inputs))), dtype=object)

    def _kept(self, design: FormulaDesign) -> FormulaDesign:
        return design

    def _terms(self, inputs: list[str]) -> str:
        raise NotImplementedError

    def _names(self, inputs: list[str]) -> list[str]:
        raise NotImplementedError


class PolynomialFeatures(_Features):
    """Every product of the inputs up to `degree`: `poly(x0, x1, ..., degree)`.

    With `center`, they are products of the inputs less their means. Beside an intercept these span the
    same functions, and unlike raw powers of years or timestamps they survive being rounded to float64.

    >>> PolynomialFeatures(2, center=False).fit_transform([[1, 2], [3, 4]])[1]
    array([ 3.,  4.,  9., 12., 16.])
    """

    def __init__(self, degree: int = 2, *, center: bool = True) -> None:
        self.degree, self.center = degree, center

    def _kept(self, design: FormulaDesign) -> FormulaDesign:
        if self.center not in (True, False):
            raise OptionError("bad_option", f"center is {self.center!r}. Give True or False.")
        return design if self.center else design.uncentred()

    def _terms(self, inputs: list[str]) -> str:
        return f"poly({', '.join(inputs)}, {_whole('degree', self.degree)})"

    def _names(self, inputs: list[str]) -> list[str]:
        names = [f"center({name})" if self.center else name for name in inputs]
        products = (Counter(product).items() for product in monomials(len(inputs), self.degree))
        return [
            ":".join(names[j] + f"**{power}" * (power > 1) for j, power in product) for product in products
        ]


class RBFFeatures(_Features):
    """Gaussian radial basis functions of all inputs together: `rbf(x0, x1, ..., centres)`.

    `centres` is their number, or their positions as centres × inputs. `width` is a number, one per input,
    or None to choose it from the centres' spacing.

    >>> RBFFeatures([[0], [2]], width=1).fit_transform([[0], [2]]).round(3)[0]
    array([1.   , 0.135])
    """

    def __init__(self, centres: Any = 10, *, width: float | Sequence[float] | None = None) -> None:
        self.centres, self.width = centres, width

    def _terms(self, inputs: list[str]) -> str:
        given = np.ndim(self.centres) > 0
        size = f"centres={_numbers('centres', self.centres)}" if given else _whole("centres", self.centres)
        width = "" if self.width is None else f", width={_numbers('width', self.width)}"
        return f"rbf({', '.join(inputs)}, {size}{width})"

    def _names(self, inputs: list[str]) -> list[str]:
        return [f"rbf({', '.join(inputs)})[{k}]" for k in range(1, len(self.design_.names))]


class SplineFeatures(_Features):
    """B-splines of each input, for an additive model: `bs(x0, df) + bs(x1, df) + ...`.

    `df` is the number of columns for each input, whose knots are then at its quantiles; 8 unless the
    interior `knots` are given. Past the training range each spline continues as a straight line.

    >>> SplineFeatures(2, degree=1).fit([[0], [1], [2]]).transform([[1.25]])
    array([[0.75, 0.25]])
    """

    def __init__(
        self, df: int | None = None, *, degree: int = 3, knots: Sequence[float] | None = None
    ) -> None:
        self.df, self.degree, self.knots = df, degree, knots

    def _terms(self, inputs: list[str]) -> str:
        options = [f"degree={_whole('degree', self.degree)}"]
        if self.df is not None or self.knots is None:
            options.append(f"df={_whole('df', DEFAULT_SPLINES if self.df is None else self.df)}")
        if self.knots is not None:
            options.append(f"knots={_numbers('knots', self.knots)}")
        return " + ".join(f"bs({name}, {', '.join(options)})" for name in inputs)

    def _names(self, inputs: list[str]) -> list[str]:
        terms = zip(inputs, self.design_.terms, strict=True)
        return [f"bs({name})[{k + 1}]" for name, term in terms for k in range(term.stop - term.start)]


def _whole(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise OptionError(
            "bad_option", f"{name} is {value!r}. Give a whole number; GridSearchCV can choose among several."
        )
    return int(value)


def _numbers(name: str, values: Any) -> str:
    """A number or nested lists of them, as a formula writes it."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise OptionError("bad_option", f"{name} is {values!r}. Give finite numbers.")
    return str(array.tolist())
