"""Variance inflation factors, by column and by term (Fox and Monette, 1992)."""

from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError
from phifit.inference.hypotheses import orthonormal, to_user
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import triangular
from phifit.models.linear import LinearModel

#: Errors ten times what they would be with unrelated columns. The textbook's 10 is met by ordinary data.
NEARLY_COLLINEAR = 100.0


def inflation_factors(model: LinearModel, factor: GramFactorisation | None, by: str) -> dict[str, Any]:
    """The columns term, df and vif. Without an intercept, columns are compared uncentred."""
    if by not in ("column", "term"):
        raise OptionError("bad_option", f'by is {by!r}. Give "column" or "term".')
    if model.design.origin is not None:
        raise OptionError("no_terms", "An equation has parameters, not terms. See their correlation in cov.")
    if factor is None or factor.rank != model.kept.sum():
        raise OptionError(
            "undetermined",
            "Some columns repeat others, so their inflation is infinite. A plain fit names them.",
        )
    design, first = model.basis.design, int(model.basis.design.intercept)
    slopes = first + np.flatnonzero(model.kept[first:])
    singles = [(design.names[j], j, j + 1) for j in range(first, len(design.names))]
    terms = singles if by == "column" else design.terms
    members = [slice(*np.searchsorted(slopes, [start, stop])) for _, start, stop in terms]
    # Mixing a term's own columns changes no factor, so each term is taken in the form that keeps its digits.
    rows = to_user(model)[slopes]
    for at in members:
        if at.stop - at.start > 1:
            rows[at] = orthonormal(rows[at])[0]
    # The slopes' covariance, upperᵀ·upper, is the inverse of their centred Gram matrix, lowerᵀ·lower.
    root = rows @ factor.whiten
    upper = triangular((root / np.hypot.reduce(root, axis=1, initial=0.0)[:, None]).T)
    lower = np.asarray(np.linalg.inv(upper).T, float)
    return {
        "term": [name for name, _, _ in terms],
        "df": np.array([at.stop - at.start for at in members], np.int64),
        "vif": np.array([_inflation(upper[:, at], lower[:, at]) for at in members], float),
    }


def _inflation(upper: Floats, lower: Floats) -> float:
    if upper.shape[1] == 0:
        return np.nan
    diagonals = triangular(upper).diagonal() * triangular(lower).diagonal()
    return float(np.prod(np.square(diagonals)))


def nearly_collinear(model: LinearModel, factor: GramFactorisation) -> dict[str, float]:
    """The inflation of each plain numeric column that the other such columns nearly determine.

    Powers, products and bases are left out: they are correlated by design, and do no harm by it.
    """
    design = model.design
    plain = np.flatnonzero(design.plain & model.kept).tolist()
    if len(plain) < 2 or factor.rank != model.kept.sum():
        return {}
    gram = factor.gram[np.ix_(plain, plain)]
    if design.intercept:
        gram = gram - np.outer(factor.gram[0, plain], factor.gram[0, plain] / factor.gram[0, 0])
    norms = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    inflation = np.square(vectors) @ (1 / np.maximum(values, np.finfo(float).eps))
    return {
        design.names[j]: vif
        for j, vif in zip(plain, inflation.tolist(), strict=True)
        if vif > NEARLY_COLLINEAR
    }
