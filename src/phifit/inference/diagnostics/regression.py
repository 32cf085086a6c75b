"""The small, dense least-squares fits that the checks make of a survey."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.whitening import triangular

#: Added to unit columns, this lets redundant ones stay: they explain nothing and use no degree of freedom.
RIDGE = 1e-7


class Regression(NamedTuple):
    """Nested fits: `rss[k]` and `used[k]`, the degrees of freedom, are those of the first k columns.

    Columns·`whiten` are orthonormal. A row that the fitted ones say nothing of has a huge leverage.
    """

    coef: Floats
    whiten: Floats
    rss: Floats
    used: Floats

    def leverages(self, columns: Floats) -> Floats:
        turned = columns @ self.whiten
        return np.einsum("ij,ij->i", turned, turned)


def regress(columns: Floats, values: Floats) -> Regression:
    """By one QR factorisation."""
    size, width = columns.shape
    norms = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    norms[norms == 0] = 1.0
    stack = np.zeros((size + width, width + 1), order="F")
    np.divide(columns.T, norms[:, None], out=stack.T[:width, :size])
    stack[:size, width] = values
    np.fill_diagonal(stack[size:], RIDGE)
    triangle = triangular(stack)
    inverse, along = np.linalg.inv(triangle[:width, :width]), triangle[:, width]
    used = np.concatenate([[0.0], np.cumsum(1 - np.square(RIDGE * inverse).sum(axis=0))])
    whiten = inverse / norms[:, None]
    return Regression(whiten @ along[:width], whiten, np.cumsum(np.square(along)[::-1])[::-1], used)


def standardised(values: Floats) -> Floats:
    """Each column with mean 0 and mean square 1, or 0 throughout if it is constant."""
    centred = values - values[:1]
    centred = centred - centred.mean(axis=0)
    sizes = np.sqrt(np.square(centred).mean(axis=0))
    return centred / np.where(sizes > 0, sizes, 1.0)


def ranks(values: Floats) -> Floats:
    """From 0 to 1, with ties at their middle."""
    order, out = values.argsort(), np.empty(values.size)
    ordered = values[order]
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    middles = (edges[1:] + edges[:-1]) / (2 * values.size)
    out[order] = middles if middles.size == out.size else middles.repeat(np.diff(edges))
    return out
