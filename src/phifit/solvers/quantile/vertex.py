"""The solver of reduced problems that have no penalty: the simplex, and its vertex on the true y."""

from math import sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.compensated import add_matrix_product
from phifit.linalg.factorisation import GramFactorisation
from phifit.rows.sample import Matrix
from phifit.solvers.qp.simplex import Vertex, simplex
from phifit.solvers.quantile.reduced import TIE, BasicSolution, ReducedProblem, Step
from phifit.solvers.quantile.wide import wide_simplex

#: The rounding of a dual, as a share of its nearer bound, from which it hides whether an edge is flat.
BLURRED = 1e-4


def is_blurred(slack: Floats, tau: float) -> bool:
    """Whether rounding may have put some dual far off."""
    return bool(slack.max(initial=0.0) > BLURRED * min(tau, 1 - tau))


class VertexSolver:
    """Pivots in coordinates in which the columns are orthonormal, or, to keep them sparse, of unit length."""

    def __init__(self, factor: GramFactorisation, total_weight: float, sparse: bool) -> None:
        norms = np.sqrt(factor.gram.diagonal()[:-1])
        self.axes = np.eye(norms.size)[:, factor.kept] / norms[factor.kept] if sparse else factor.whiten
        # A column's Σ w·|φ| is at most its norm times √Σw, and is good to a few roundings.
        sums = norms.dot(np.abs(self.axes))
        self.noise = 4 * EPS * sqrt(total_weight * float(sums.dot(sums)))

    def __call__(self, reduced: ReducedProblem, previous: Step | None) -> Step:
        phi, linear = reduced.rows.matrix.turned(self.axes), reduced.linear.dot(self.axes)
        last = previous.vertex if previous else None
        basis = _among(last.positions, reduced.rows.positions) if last else None
        vertex = wide_simplex(phi, reduced.residuals, reduced.weights, linear, reduced.tau, self.noise, basis)
        if vertex.duals is None:
            return Step(reduced.coef + self.axes @ vertex.step, None, reduced.offset, vertex.pivots)
        if is_blurred(vertex.slack, reduced.tau) and not linear.any():
            vertex = self._sharpened(reduced, phi, vertex, vertex.duals)
        return self._on_true_y(reduced, phi, vertex)

    def _sharpened(self, reduced: ReducedProblem, turned: Matrix, vertex: Vertex, duals: Floats) -> Vertex:
        """Pivot on, allowing only for the noise of these duals: a heavy row on the fit has a tiny one."""
        sums = reduced.rows.matrix.absolute().transposed(reduced.weights * np.abs(duals)) @ np.abs(self.axes)
        noise = 4 * EPS * sqrt(float(sums @ sums))
        if not 0 < noise < self.noise / 16:
            return vertex
        residuals, zero = reduced.residuals - turned.times(vertex.step), 0 * vertex.step
        new = simplex(turned, residuals, reduced.weights, zero, reduced.tau, noise, vertex.basis)
        if new.duals is None:
            return vertex
        return new._replace(step=vertex.step + new.step, pivots=vertex.pivots + new.pivots)

    def _on_true_y(self, reduced: ReducedProblem, turned: Matrix, vertex: Vertex) -> Step:
        basis, edges = vertex.basis, self.axes.dot(vertex.edges.T)
        working = reduced.rows
        rows, y, positions = working.matrix[basis].array(), working.y[basis], working.positions[basis]
        coef, low = _through(rows, y, edges)
        moved, widths = turned.times(vertex.step), reduced.perturbation.widths(working.y)
        tied = (np.abs(reduced.residuals - moved) <= widths).nonzero()[0]
        crowded = tied.size > 2 * basis.size
        if crowded and (better := self._centred(reduced, turned, tied, coef)) is not None:
            coef, low = better, 0 * low
        if crowded and (np.abs(moved[tied]) <= TIE * widths[tied]).all():
            # A step among ties is known far better than the basis's rounded residuals would give it.
            offset = (reduced.coef - coef) + reduced.offset + self.axes @ vertex.step
        else:
            offset = edges.dot(y - rows.dot(coef) + reduced.perturbation.of(y, positions))
        solution = BasicSolution(basis, positions, edges, vertex.slack, low)
        return Step(coef, vertex.duals, offset, vertex.pivots, solution)

    def _centred(self, reduced: ReducedProblem, turned: Matrix, tied: Ints, coef: Floats) -> Floats | None:
        """The plane through all tied rows, where one through a basis alone would magnify their rounding."""
        y = reduced.rows.y[tied]
        left, widths = y - reduced.rows.matrix[tied].times(coef), reduced.perturbation.widths(y)
        if (np.abs(left) <= widths / 256).all():
            return None
        phi, weights = turned[tied], np.square(widths.min() / widths)
        return coef + self.axes @ np.linalg.lstsq(phi.gram(weights), phi.transposed(weights * left))[0]


def _among(wanted: Ints, positions: Ints) -> Ints | None:
    """Where the `wanted` positions are, if all are there."""
    index = np.searchsorted(positions, wanted)
    return index if (index < positions.size).all() and (positions[index] == wanted).all() else None


def _through(rows: Floats, y: Floats, inverse: Floats) -> tuple[Floats, Floats]:
    """The coefficients that fit the rows exactly, as high and low parts, refined in double-double."""
    matrix, coef = np.zeros((2, *rows.shape)), np.zeros((2, rows.shape[1]))
    matrix[0], coef[0] = -rows, inverse.dot(y)
    coef[0] += inverse.dot(y - rows.dot(coef[0]))
    left = np.zeros((2, y.size))
    left[0] = y
    add_matrix_product(matrix, coef, left)
    correction = inverse.dot(left[0])
    high = coef[0] + correction
    return high, (coef[0] - high) + correction
