"""Proximal Newton sweeps for a convex loss Σ w·f(r) with a derivative, under any penalty and constraints.

Each step minimises the loss's quadratic model plus the penalty exactly (Lee, Sun and Saunders, 2014), and
is cut back to the minimum along its line. f is homogeneous, so it is evaluated in units of the residuals,
where no power overflows. Below degree 2 its curvature is infinite at 0. It is then rounded off within a
width that shrinks, stage by stage, to the rounding of the fit, as a barrier does in an interior-point method.
Above degree 2, rows with small residuals are lost in the rounding of the others. What they alone decide, such
as the level of a quiet group, is solved apart.
"""

from copy import copy
from dataclasses import replace
from functools import partial
from math import inf, nan, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.data.threads import single_threaded_blas
from phifit.errors import SolverError
from phifit.linalg.factorisation import GramFactorisation, surely_kept
from phifit.linalg.whitening import Whitening, scaled
from phifit.notes import Note
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Loss, Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.typical import typical_size
from phifit.solvers.extreme_weights import ON_ROOT, check_weights, weight_ratio
from phifit.solvers.fit_size import check_fit_size, typical_terms
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.qp.active_set import FEASIBLE, solve_active_set
from phifit.solvers.qp.active_set_stats import Face
from phifit.solvers.regularise import regulariser_of

MAX_STEPS, MAX_CUTS, MAX_ROUNDS = 1000, 60, 10
#: A step that moves the fit by this share of its size is the last. One within `FAILED_GAP` is too, if it
#: is no shorter than the one before, which is rounding, or so much shorter that the next would be nothing.
TOLERANCE, FAILED_GAP = 1e-12, 1e-9
#: The last width, relative to the fit. A residual within it still has five digits.
LEAST_WIDTH = 1e-11
#: A stage ends at a Newton decrement this far below one row's loss at the width: no row is then held at 0
#: by curvature alone.
CENTRED = 1e-6
#: A line search ends where the slope has fallen to this share of its first.
FLAT_SLOPE = 0.1
#: Steps that shorten by this factor show quadratic convergence, and need no line search.
QUADRATIC = 100.0
#: A direction with less than this share of the greatest curvature is left to the quiet rows: those with
#: less than `QUIET` of the greatest. It is theirs alone if the others have only rounding of it.
WEAK, QUIET, UNFELT = 1e-6, 1e-2, 1e-12
#: Tolerances go with a typical row's terms, but with no less than this share of all rows'.
LEAST_SIZE = 1e-3
#: The share of its norm that a penalised column is taken to have apart from all others.
APART = 1e-3
LOST_IN_ROUNDING = (
    "At so high a power, the rows that decide some coefficients are lost in the rounding of the others. "
    'Use a lower power, or "linf".'
)
_NOT_UNIQUE = Note(
    "not_unique",
    "The optimum is not unique: collinear columns can share their effect in other ways with the same fitted "
    "values. A ridge or an elastic net decides among them.",
)


class Differentiable(Protocol):
    @property
    def degree(self) -> float: ...

    def derivatives(self, residuals: Floats, width: float) -> tuple[Floats, Floats]:
        """f′ and f″, with f rounded off within `width` of 0 if its degree is below 2."""


class Point(NamedTuple):
    """Coefficients, the unit and the width with which their residuals are taken, and the size of the fit."""

    loss: Differentiable
    coef: Floats
    unit: float
    width: float
    size: float

    @property
    def is_narrowest(self) -> bool:
        return self.width <= LEAST_WIDTH * self.size

    def narrowed(self, width: float) -> "Point":
        return self._replace(width=max(width, LEAST_WIDTH * self.size) if self.loss.degree < 2 else 0.0)

    def derivatives(self, block: Block) -> tuple[Floats, Floats]:
        """Of unit²·f(r / unit), times each row's weight and count."""
        score, curvature = self.loss.derivatives(
            block.residuals(self.coef) / self.unit, self.width / self.unit
        )
        return scaled(score * self.unit, block.total_weight), scaled(curvature, block.total_weight)


class _Step(NamedTuple):
    """The model's minimum, the Newton decrement, Σ score·φ and a root of the Hessian."""

    end: Floats
    decrement: float
    scores: Floats
    root: Floats
    #: Whether some directions were too weakly curved for it.
    partial: bool


class Newton:
    """The fixed parts of a problem. With the whitened columns Q, Φ is Q·`root`."""

    def __init__(self, problem: Problem, loss: Differentiable) -> None:
        self.problem, self.rows, self.loss = problem, problem.rows, loss
        self.regularised = problem.regularised
        self.factor = factor = factorise(self.rows)
        self.regulariser, self.whitening = regulariser_of(problem, factor), Whitening.of(factor, self.rows)
        self.total_weight = self.rows.totals.total_weight
        self.root = factor.whiten.T @ factor.gram[:-1, :-1]
        self.norms = np.sqrt(factor.gram.diagonal()[:-1] / self.total_weight)
        if problem.blocks:
            # Columns that only the penalty tells apart cannot be whitened accurately, and need not be.
            whiten, self.root = _lifted(factor, self.regulariser.penalised())
            self.whitening = self.whitening._replace(whiten=whiten)

    def first(self, start: Estimate | None) -> Floats:
        if not self.problem.regularised:
            return self.factor.coef[0] if start is None else self.factor.whiten @ (self.root @ start.coef)
        if start is not None and self.regulariser.excess(start.coef) <= FEASIBLE:
            return start.coef
        return self.regulariser.feasible

    def sizes(self, coef: Floats) -> Floats:
        """Of a typical residual, of the largest, and of a typical row's terms."""
        return self.rows.sweep(partial(_sizes, coef), _larger)

    def model(self, point: Point) -> tuple[Floats, Floats]:
        """Σ score·φ, and the Hessian."""
        return self.rows.sweep(partial(_model, point, self.whitening))

    def score_along(self, point: Point, move: Floats) -> float:
        return self.rows.sweep(partial(_score_along, point, move))

    def point(self, coef: Floats, share: float) -> Point:
        """With a width of this `share` of a typical residual, or else the least."""
        typical, largest, terms = self.sizes(coef)
        size = float(max(terms, LEAST_SIZE * (self.norms @ np.abs(coef)))) or 1.0
        unit = (largest if self.loss.degree > 2 else typical) or size
        return Point(self.loss, coef, unit, inf, size).narrowed(share * unit)

    def regulariser_at(self, point: Point) -> Regulariser:
        """In the units of the sum Σ w·unit²·f(r / unit)."""
        # The strength carries a high power of y's unit, which this factor cancels: bound only their product.
        l1, l2 = self.regulariser.l1 / point.unit, self.regulariser.l2
        size = np.log10(max(l1.max(initial=0.0), l2.max(initial=0.0)) or 1.0)
        half = 10.0 ** (np.clip((2 - self.loss.degree) * np.log10(point.unit), -150 - size, 150 - size) / 2)
        return self.regulariser.times(half).times(self.total_weight * half)

    def step(self, point: Point) -> _Step:
        scores, hessian = self.model(point)
        values, vectors = np.linalg.eigh(self.whitening.finish(hessian))
        # Where a few rows hold all the curvature, rounding alone is left in the other directions.
        roots = np.sqrt(np.maximum(values, 16 * EPS * values.max(initial=0.0)) + np.finfo(float).tiny)
        whiten = self.whitening.whiten
        target, root = scores @ whiten @ vectors / roots, (vectors * roots).T @ self.root
        # A penalty decides the weak directions itself.
        apart = self.loss.degree > 2 and not self.problem.penalised
        weak = apart & (values < WEAK * values.max(initial=0.0))
        target[weak] = 0.0
        if not self.regularised:
            end = point.coef + whiten @ (vectors @ (target / roots))
            return _Step(end, float(target @ target), scores, root, bool(weak.any()))
        regulariser = self.regulariser_at(point)
        end = solve_active_set(root, target + root @ point.coef, regulariser, point.coef)[0]
        # The gain is at least the model's curvature, even where a heavy penalty's rounding hides it.
        move, blur = end - point.coef, 64 * EPS * regulariser.value(end)
        gain = float(scores @ move) - regulariser.rise(point.coef, end) - blur
        return _Step(end, max(gain, float(np.square(root @ move).sum())), scores, root, bool(weak.any()))

    def along(self, point: Point, step: _Step) -> Floats:
        """Where the slope along the step nearly vanishes. The penalty is bounded by its chord."""
        move = step.end - point.coef
        rise, enough = float(step.scores @ move) - step.decrement, FLAT_SLOPE * step.decrement
        low, at_low, high, at_high, length = 0.0, -step.decrement, inf, inf, 1.0
        for _ in range(MAX_CUTS):
            coef = step.end if length == 1 else point.coef + length * move
            slope = rise - self.score_along(point._replace(coef=coef), move)
            if abs(slope) <= enough or (slope < 0 and high == inf and self.regularised):
                return coef
            if slope < 0:
                low, at_low = length, slope
            else:
                high, at_high = length, slope if slope < inf else inf
            share = min(max(at_low / (at_low - at_high), 0.2), 0.8)
            length = 2 * length if high == inf else low + share * (high - low)
        return point.coef + low * move

    def quiet_part(self, point: Point) -> "Newton":
        """The free problem of the quiet rows, in the directions that move no other."""
        bound = point.unit * QUIET ** (1 / (self.loss.degree - 2))
        loud = self.rows.mapped(partial(_rows_beyond, point.coef, bound))
        values, vectors = np.linalg.eigh(self.whitening.finish(loud.sweep(partial(_gram, self.whitening))))
        part, free = copy(self), vectors[:, values < UNFELT]
        part.whitening, part.root = Whitening(self.whitening.whiten @ free, True), free.T @ self.root
        part.rows = self.rows.mapped(partial(_rows_moved, part.whitening.whiten, self.whitening.whiten))
        part.regularised = False
        return part

    def move(self, start: Floats, end: Floats) -> float:
        """The root mean square change of the fit."""
        return float(np.linalg.norm(self.root @ (end - start))) / sqrt(self.total_weight)

    def is_centred(self, point: Point, step: _Step) -> bool:
        row_loss = point.unit**2 * (point.width / point.unit) ** self.loss.degree
        return step.decrement <= CENTRED * row_loss * self.total_weight / self.rows.totals.size

    def estimate(self, point: Point, step: _Step, solution: Solution) -> Estimate:
        problem, coef, df, unique = self.problem, step.end, float(self.factor.rank), True
        check_fit_size(self.rows, coef)
        with np.errstate(over="ignore"):
            objective = float(self.rows.sweep(partial(_total, problem.loss, coef)))
        if problem.regularised:
            size = np.linalg.norm(np.abs(step.root) @ np.abs(coef)) + point.unit * sqrt(self.total_weight)
            norms = np.linalg.norm(step.root, axis=0)
            face = Face.of(self.regulariser_at(point), coef, -step.scores, norms, float(size))
            df = face.effective_df(step.root[:, face.columns])
            unique = face.is_unique(step.root[:, face.columns]) is not False
        if problem.penalised:
            objective = objective / self.total_weight + self.regulariser.value(coef)
        factor, notes = self.regulariser.reported(self.factor), () if unique else (_NOT_UNIQUE,)
        return Estimate(coef, objective, None, replace(solution, unique=unique), factor, notes=notes, df=df)


def solve_newton(problem: Problem, loss: Differentiable, start: Estimate | None = None) -> Estimate:
    """The optimum. Its objective is Σ w·f(r), or with a penalty the mean of that plus the penalty."""
    if weight_ratio(problem.rows) > ON_ROOT:
        check_weights(problem.rows, ON_ROOT)
    with single_threaded_blas():
        newton = Newton(problem, loss)
        return newton.estimate(*_optimum(newton, newton.first(start)))


def _optimum(newton: Newton, coef: Floats) -> tuple[Point, _Step, Solution]:
    """The quiet rows' directions and the others are solved in turn. They hardly affect each other."""
    for _ in range(MAX_ROUNDS):
        point, step, solution = descent(newton, coef)
        if not step.partial:
            return point, step, solution
        part = newton.quiet_part(point)
        coef = _optimum(part, step.end)[1].end if part.root.size else step.end
        if not part.root.size or (newton.regularised and newton.regulariser.excess(coef) > FEASIBLE):
            break
        if newton.move(step.end, coef) <= FAILED_GAP * point.size:
            return point, step, solution
    raise SolverError("not_optimal", LOST_IN_ROUNDING)


def descent(newton: Newton, coef: Floats) -> tuple[Point, _Step, Solution]:
    # The milder the corner at 0, the further a stage can narrow it.
    narrowing = 0.1 ** (1 / max(2 - newton.loss.degree, 0.3) ** 2)
    point, before = newton.point(coef, narrowing), nan
    for steps in range(1, MAX_STEPS + 1):
        step = newton.step(point)
        move = newton.move(point.coef, step.end)
        gap, quadratic = move / point.size, move <= before / QUADRATIC
        settled = gap <= TOLERANCE or (gap <= FAILED_GAP and (quadratic or move >= before / 1.2))
        if settled and point.is_narrowest:
            return point, step, Solution("Newton", steps, gap)
        coef = step.end if settled or quadratic or not step.decrement > 0 else newton.along(point, step)
        if move == before and point.is_narrowest and (coef == point.coef).all():
            break  # Every further step would be this one again.
        width, before = point.width, move
        if not point.is_narrowest and (settled or newton.is_centred(point, step)):
            width, before = width * narrowing, nan
        if move > point.unit / QUADRATIC:
            point = newton.point(coef, narrowing)
        point = point._replace(coef=coef).narrowed(min(width, point.width))
    if point.coef.size == newton.rows.width:
        check_fit_size(newton.rows, point.coef)
    raise SolverError(
        "not_optimal",
        f"Newton's method is a relative {gap:.1e} from the optimum after {MAX_STEPS:,} steps. "
        "Remove nearly collinear columns, or use a power nearer 2.",
    )


def _lifted(factor: GramFactorisation, penalised: Mask) -> tuple[Floats, Floats]:
    """A whitening and its root. A redundant column with no penalty stays so, or steps would wander in it."""
    lifts, kept = np.square(APART * np.where(factor.norms > 0, factor.norms, 1.0)), factor.kept | penalised
    gram = factor.gram[:-1, :-1] + np.diag(lifts * penalised)
    sure = np.isin(np.arange(kept.size), surely_kept(gram, np.argsort(~kept, kind="stable")))
    gram, kept = gram + np.diag(lifts * (kept & ~sure)), kept | sure
    whiten = np.zeros((kept.size, np.count_nonzero(kept)))
    # Inverting the upper triangle exchanges no rows, which would mix columns of very different sizes.
    whiten[kept] = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(kept, kept)]).T)
    return whiten, whiten.T @ gram


def _model(point: Point, whitening: Whitening, block: Block) -> tuple[Floats, Floats]:
    score, curvature = point.derivatives(block)
    return block.transposed(score), whitening.gram(block, curvature)


def _score_along(point: Point, step: Floats, block: Block) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return float(point.derivatives(block)[0] @ block.fitted(step))


def _sizes(coef: Floats, block: Block) -> Floats:
    residuals = block.residuals(coef)
    return np.array([typical_size(residuals), np.abs(residuals).max(initial=0.0), typical_terms(coef, block)])


def _rows_beyond(coef: Floats, bound: float, block: Block) -> Block:
    return block.subset(np.flatnonzero(np.abs(block.residuals(coef)) > bound))


def _rows_moved(directions: Floats, whiten: Floats, block: Block) -> Block:
    return block.subset(
        np.flatnonzero(block.squared_norms(directions) > UNFELT * block.squared_norms(whiten))
    )


def _gram(whitening: Whitening, block: Block) -> Floats:
    return whitening.gram(block, block.total_weight)


def _larger(left: Floats, right: Floats) -> Floats:
    return np.maximum(left, right)


def _total(loss: Loss, coef: Floats, block: Block) -> float:
    return float(scaled(loss.value(block.residuals(coef), 1.0, 1.0), block.total_weight).sum())
