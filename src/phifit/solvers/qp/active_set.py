"""Minimise ½‖R·b − z‖² + qᵀb plus a penalty, under any linear constraints, by a primal active-set method.

A *face* fixes some coefficients at a bound or at 0 and some inequalities at their limit; on it the
objective is quadratic. Go towards the face's optimum until something blocks the way and joins the
face; at the optimum, release what has a multiplier of the wrong sign (Nocedal and Wright, 2006, §16.5).
Steps come from a QR factorisation of R, never from RᵀR, and R may have any rank.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr, qr_multiply, solve_triangular

from phifit.arrays import EPS, Floats, Mask
from phifit.errors import SolverError
from phifit.interrupts import checkpoint
from phifit.objective.regulariser import Regulariser
from phifit.solvers.qp.dual import dual_guess, within_bounds
from phifit.solvers.qp.echelon import Echelon, product

#: Relative size of what rounding can leave in a gradient, a step or a pivot.
_NOISE = 64 * EPS
#: Roundings in one product or projection.
_ROUNDINGS = 8
#: The relative breach of a constraint that counts as meeting it.
FEASIBLE = 1e-10
#: Releases in a row without a gain, after which only rounding is left. Each coefficient adds one, and each
#: row as many again: where many rows and a lasso meet in one vertex, the way out takes several turns of all.
_STALLS = 20
#: A ridge's curvature over its column's, from which its residual costs the others three digits.
_HEAVY = 1e6
#: Rows from which solving the dual for a start costs less than finding the face one row at a time.
_MANY_ROWS = 16


def solve_active_set(
    root: Floats, target: Floats, regulariser: Regulariser, start: Floats, linear: Floats | None = None
) -> tuple[Floats, int]:
    """The optimum from a feasible `start`, and the steps taken. R is `root`, z `target` and q `linear`."""
    if regulariser.root.size:
        return _with_blocks(root, target, regulariser, start, linear)
    face, units = _in_unit_columns(root, target, regulariser, start, linear)
    if regulariser.limits.size >= _MANY_ROWS:
        face = face.nearer()
    steps, stalls, best, settled = 0, 0, np.inf, False
    while stalls < _STALLS + units.size + _STALLS * regulariser.limits.size:
        steps += face.descend(one_at_a_time=stalls > 0)
        value = face.value()
        stalls, best = 0 if value < best - _NOISE * abs(value) else stalls + 1, min(best, value)
        if face.release(stalls):
            settled = False
        elif settled:
            break
        else:
            # A second step on the same face removes the rounding of a first that came from far away.
            settled = True
    return face.cleaned() / units, steps


def _with_blocks(
    root: Floats, target: Floats, regulariser: Regulariser, start: Floats, linear: Floats | None
) -> tuple[Floats, int]:
    """A block's row on one coefficient is a ridge, and any other joins R, unless it is stiff.

    Then it is an equality with an unknown of its own, under a ridge.
    That unknown keeps the digits that cancel in the row times b, on which the multipliers rest.
    """
    free = regulariser.kept.all() and not (regulariser.l1.any() or regulariser.constrained().any())
    if free and (coef := _unconstrained(root, target, regulariser, start, linear)) is not None:
        return coef, 1
    single = np.count_nonzero(regulariser.root, axis=1) < 2
    ridge = regulariser.l2 + np.square(regulariser.root[single]).sum(axis=0)
    regulariser = replace(regulariser, l2=ridge, root=regulariser.root[~single])
    stiff = regulariser.stiff(np.square(root).sum(axis=0))
    ties, count = _eliminated(regulariser.root[stiff])
    longer = np.r_[start, np.linalg.solve(ties[:, start.size :], -ties[:, : start.size] @ start)]
    wider = regulariser.without_blocks().with_ridged(count)
    root = np.pad(np.vstack([root, regulariser.root[~stiff]]), [(0, 0), (0, count)])
    coef, steps = solve_active_set(
        root,
        np.pad(target, (0, len(root) - target.size)),
        wider.with_rows(ties, np.zeros(count), np.ones(count, bool), longer),
        longer,
        None if linear is None else np.pad(linear, (0, count)),
    )
    return coef[: start.size], steps


def _unconstrained(
    root: Floats, target: Floats, regulariser: Regulariser, start: Floats, linear: Floats | None
) -> Floats | None:
    """One QR factorisation, with the largest rows first as below; None if some direction is nearly flat."""
    penalty, norms = regulariser.quadratic_root(), np.linalg.norm(root, axis=0)
    units = np.maximum(norms, np.abs(penalty).max(axis=0) * EPS**0.5)
    if not units.all() or len(root) + len(penalty) < units.size:
        return None
    rows, residuals = np.vstack([root, penalty]) / units, np.r_[target - root @ start, -penalty @ start]
    first = np.argsort(-np.abs(rows).max(axis=1))
    turned, upper, order = qr_multiply(rows[first], residuals[first], pivoting=True)
    if abs(upper[-1, -1]) < 1 / np.sqrt(_HEAVY):
        return None
    if linear is not None:
        turned -= solve_triangular(upper, (linear / units)[order], trans="T")
    return np.asarray(start + solve_triangular(upper, turned)[order.argsort()] / units)


def _eliminated(rows: Floats) -> tuple[Floats, int]:
    """Equations in b and u, each solved for one entry of b, under which ‖u‖ = ‖rows·b‖; and their number."""
    if not rows.size:
        return rows, 0
    # With the largest rows first, a pivoted QR keeps the digits of each (Cox and Higham, 1998).
    sizes = np.linalg.norm(rows, axis=1)
    rank = np.linalg.matrix_rank(rows / sizes[:, None])
    upper, order = qr(rows[np.argsort(-sizes)], mode="r", pivoting=True)
    ties = solve_triangular(upper[:rank, :rank], np.hstack([upper[:rank, np.argsort(order)], -np.eye(rank)]))
    ties[:, order[:rank]] = np.eye(rank)
    return ties, int(rank)


def face_gradient(
    root: Floats, target: Floats, regulariser: Regulariser, coef: Floats
) -> tuple[Floats, Floats]:
    """The gradient of ½‖R·b − z‖² at the optimum of the face that `coef` is on, and its rounding."""
    face, units = _in_unit_columns(root, target, regulariser, coef, None)
    gradient, noise = face.gradient()
    return gradient * units, noise * units


def feasible_point(regulariser: Regulariser) -> Floats | None:
    """A point that obeys the constraints, or None: least squares on their breaches, with slack variables."""
    if (regulariser.lower > regulariser.upper).any():
        return None
    point = regulariser.feasible.copy()
    if regulariser.excess(point) == 0:
        return point
    used = np.flatnonzero(regulariser.rows.any(axis=0))
    rows, sizes = _unit(regulariser.rows[:, used])
    slacks = np.eye(sizes.size)[:, ~regulariser.equal]
    box = Regulariser.box(
        np.r_[regulariser.lower[used], np.zeros(slacks.shape[1])],
        np.r_[regulariser.upper[used], np.full(slacks.shape[1], np.inf)],
    )
    root = np.hstack([rows, slacks])
    point[used] = bounded_least_squares(root, regulariser.limits / sizes, box, box.feasible)[: used.size]
    # A coefficient that should be 0 comes out as rounding, which is a whole breach of "a + b == 0".
    cleaned = np.where(np.abs(point) > _NOISE * np.abs(point).max(), point, regulariser.feasible)
    return next((one for one in (point, cleaned) if regulariser.excess(one) <= FEASIBLE), None)


def bounded_least_squares(root: Floats, target: Floats, box: Regulariser, start: Floats) -> Floats:
    """The least ‖R·b − z‖ within bounds. With many unknowns, the normal equations give a start."""
    if start.size >= _MANY_ROWS:
        with np.errstate(all="ignore"):
            guess = within_bounds(root.T @ root, target @ root, box.lower, box.upper, start)
            start = (
                guess
                if np.linalg.norm(root @ guess - target) < np.linalg.norm(root @ start - target)
                else start
            )
    return solve_active_set(root, target, box, start)[0]


def with_ridge(root: Floats, l2: Floats) -> Floats:
    """The root, above that of the ridge."""
    return np.vstack([root, (np.flatnonzero(l2)[:, None] == np.arange(l2.size)) * np.sqrt(l2)])


def _unit(rows: Floats) -> tuple[Floats, Floats]:
    """Divide by powers of two, so that rows which share terms still cancel exactly."""
    norms = np.ldexp(1.0, np.frexp(np.linalg.norm(rows, axis=1))[1])
    return rows / norms[:, None], norms


def _in_unit_columns(
    root: Floats, target: Floats, regulariser: Regulariser, start: Floats, linear: Floats | None
) -> tuple["_ActiveSet", Floats]:
    norms = np.sqrt(np.einsum("ij,ij->j", root, root) + regulariser.l2)
    units = np.ldexp(1.0, np.frexp(norms)[1])
    linear = np.zeros(units.size) if linear is None else linear / units
    return _ActiveSet(root / units, target, linear, _rescaled(regulariser, units), start * units), units


def _rescaled(regulariser: Regulariser, units: Floats) -> Regulariser:
    """For coefficients multiplied by `units`, with rows of about unit length."""
    rows, norms = _unit(regulariser.rows / units)
    return replace(
        regulariser, l1=regulariser.l1 / units, l2=regulariser.l2 / units**2, rows=rows,
        limits=regulariser.limits / norms, lower=regulariser.lower * units, upper=regulariser.upper * units,
    )  # fmt: skip


class _ActiveSet:
    """The point `b`, which coefficients are `free` and on which `side` of 0, and which rows are `active`."""

    def __init__(
        self, root: Floats, target: Floats, linear: Floats, limits: Regulariser, start: Floats
    ) -> None:
        self.root, self.target, self.linear, self.limits = root, target, linear, limits
        self.curvatures = np.einsum("ij,ij->j", root, root)
        self.b = np.clip(start, limits.lower, limits.upper)
        self.free, self.side = ~limits.held(self.b), np.sign(self.b)
        self.active = limits.equal | (limits.slack(self.b) <= _NOISE)
        self._solved: tuple[bytes, Echelon] | None = None

    @property
    def echelon(self) -> Echelon:
        """The active rows, solved for free coefficients once on each face."""
        face = self.active.tobytes() + self.free.tobytes()
        if self._solved is None or self._solved[0] != face:
            self._solved = face, Echelon.of(self.limits.rows[self.active][:, self.free])
        return self._solved[1]

    def nearer(self) -> "_ActiveSet":
        """On the face that the dual points to, if that is feasible and no worse. It is only a start."""
        guess = dual_guess(self.root.T @ self.root, self.target @ self.root - self.linear, self.limits)
        if guess is None:
            return self
        face = _ActiveSet(self.root, self.target, self.linear, self.limits, guess.coef)
        face.active |= guess.tight
        face._onto_active_rows()
        feasible = replace(self.limits, equal=face.active).excess(face.b) <= _NOISE
        return face if feasible and face.value() <= self.value() else self

    def value(self) -> float:
        residuals = self.root @ self.b - self.target
        return float(0.5 * residuals @ residuals + self.linear @ self.b + self.limits.value(self.b))

    def cleaned(self) -> Floats:
        """The point, less the rounding that keeps a coefficient off a bound or off 0, if the rows allow."""
        rounding, limits = 8 * EPS * np.abs(self.b).max(initial=0.0), self.limits
        clean = np.where((np.abs(self.b) <= rounding) & limits.rows.any(axis=0), 0.0, self.b)
        clean = limits.snapped(clean, rounding)
        face = replace(limits, equal=self.active)
        return clean if face.excess(clean) <= max(_NOISE, face.excess(self.b)) else self.b

    def descend(self, one_at_a_time: bool) -> int:
        """Move to the optimum of this face, or of the smaller one that blocks the way. Returns the steps."""
        steps = 1
        while self._advance(*self._step(), one_at_a_time):
            steps += 1
        return steps

    def gradient(self) -> tuple[Floats, Floats]:
        """The quadratic's gradient at this face's optimum, and a bound on its rounding.

        A faint penalty leaves residuals below the rounding of R·b − z. Their part in the span of the free
        columns is therefore taken from the penalty that it balances, which keeps the penalty's own digits.
        """
        limits, size = self.limits, len(self.root)
        residuals = self.root @ self.b - self.target
        parts = np.abs(self.root) @ np.abs(self.b) + np.abs(self.target)
        apart, whole = self.root, 0.0
        penalised = limits.l1.any() or limits.l2.any()
        if penalised and not self.linear.any() and size and self.echelon.others.size:
            matrix = with_ridge(self.root[:, self.free], limits.l2[self.free])
            slope = (limits.l2 * self.b + limits.l1 * self.side)[self.free]
            if self.echelon.basic.size:
                basis = self.echelon.null_space()
                matrix, slope = matrix @ basis, slope @ basis
            span, upper, order = qr(matrix, mode="economic", pivoting=True)
            rank = np.count_nonzero(np.abs(upper.diagonal()) > _NOISE)
            span = span[:size, :rank]
            forward = solve_triangular(
                upper[:rank, :rank], slope[order[:rank]], trans="T", check_finite=False
            )
            outside = residuals - span @ (residuals @ span)
            residuals, apart = outside - span @ forward, self.root - span @ (span.T @ self.root)
            whole = _ROUNDINGS * float(np.linalg.norm(outside) + np.linalg.norm(forward))
        noise = np.abs(apart).T @ parts + whole + np.abs(self.linear) + limits.l1 + limits.l2 * np.abs(self.b)
        return self.root.T @ residuals + self.linear, _ROUNDINGS * EPS * noise

    def release(self, stalls: int) -> bool:
        """Free what has a multiplier of the wrong sign. After a stall take one in turn, against cycles."""
        limits, rows = self.limits, self.limits.rows[self.active]
        gradient, noise = self.gradient()
        slope = (gradient + limits.l2 * self.b + limits.l1 * self.side)[self.free]
        basic, mixing = self.echelon.basic, self.echelon.mixing
        multipliers = -slope[basic] @ mixing
        gradient += multipliers @ rows
        doubt = noise[self.free][basic] @ np.abs(mixing)
        noise += doubt @ np.abs(rows)
        least, greatest = limits.slopes(self.b)
        gains = np.zeros(self.b.size + self.active.size)
        gains[: self.b.size] = np.where(
            self.free, 0.0, np.maximum(gradient + least, -gradient - greatest) - noise
        )
        gains[self.b.size :][self.active] = -multipliers - doubt
        gains[self.b.size :][limits.equal] = 0.0
        wrong = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
        if not wrong.size:
            return False
        turn = (stalls - 1) % wrong.size
        chosen = wrong[turn : turn + 1] if stalls else wrong[: 1 + np.count_nonzero(self.free) // 3]
        freed = chosen[chosen < self.b.size]
        self.free[freed] = True
        self.side[freed] = np.sign(np.where(self.b == 0, -gradient, self.b))[freed]
        self.active[chosen[chosen >= self.b.size] - self.b.size] = False
        return True

    def _ends(self) -> tuple[Floats, Floats]:
        """The stretch on which each coefficient's penalty is smooth."""
        limits, kinked = self.limits, self.limits.l1 > 0
        low = np.where(kinked & (self.side > 0), np.maximum(limits.lower, 0.0), limits.lower)
        return low, np.where(kinked & (self.side < 0), np.minimum(limits.upper, 0.0), limits.upper)

    def _step(self) -> tuple[Floats, float]:
        """The way to the face's optimum and 1; or a flat direction in which the objective falls, and ∞."""
        limits, free, step = self.limits, self.free, np.zeros(self.b.size)
        checkpoint()
        self._onto_active_rows()
        if not self.echelon.others.size:
            return step, 1.0
        ridge = np.sqrt(limits.l2[free])
        matrix = with_ridge(self.root[:, free], limits.l2[free])
        # A constraint can hold a coefficient far out on a heavy ridge. As a residual, that would leak its
        # rounding into every other coefficient, so it counts as a slope.
        heavy = limits.l2 > _HEAVY * self.curvatures
        heavy &= (self.curvatures > 0) & limits.rows[self.active].any(axis=0)
        shrunk = (ridge * (self.b * ~heavy)[free])[ridge > 0]
        residuals = np.concatenate([self.root @ self.b - self.target, shrunk])
        slope = (self.linear + limits.l1 * self.side + limits.l2 * self.b * heavy)[free]
        noise = _NOISE * float((np.abs(self.linear) + limits.l1)[free].max())
        if not self.echelon.basic.size:
            step[free], reach = _newton(matrix, residuals, slope, noise)
            return step, reach
        basis = self.echelon.null_space()
        reduced, reach = _newton(matrix @ basis, residuals, slope @ basis, noise)
        step[free] = product(basis, reduced)
        return step, reach

    def _onto_active_rows(self) -> None:
        """Solve the rows afresh for as many free coefficients, so that rounding cannot add up."""
        rows = self.limits.rows[self.active]
        if (basic := np.flatnonzero(self.free)[self.echelon.basic]).size:
            self.b[basic] = 0.0
            sides = np.column_stack([self.limits.limits[self.active], -rows])
            self.b[basic] = product(self.echelon.mixing, product(sides, np.r_[1.0, self.b]))
            # Once more from the remainder, which undoes the rounding of nearly parallel rows.
            self.b[basic] += self.echelon.mixing @ product(sides, np.r_[1.0, self.b])
            self.b = np.clip(self.b, *self._ends())

    def _advance(self, step: Floats, reach: float, one_at_a_time: bool) -> bool:
        """Take as much of the step as is feasible. Returns whether something blocked it."""
        limits, (low, high) = self.limits, self._ends()
        ends, rates = np.where(step > 0, high, low), product(limits.rows, step)
        closing = ~self.active & (rates > 0)
        room = np.concatenate([ends - self.b, np.maximum(limits.limits - limits.rows @ self.b, 0.0)])
        moving: Mask = np.concatenate([step != 0, closing])
        with np.errstate(over="ignore"):
            lengths = np.divide(room, np.r_[step, rates], out=np.full(room.size, np.inf), where=moving)
        length = min(reach, float(lengths.min()))
        if length == np.inf:
            raise SolverError("unbounded", "The objective falls without limit. Add a penalty or a bound.")
        self.b = np.clip(self.b + length * step, low, high)
        blocked = np.flatnonzero(lengths <= length)[: 1 if one_at_a_time else None]
        fixed = blocked[blocked < step.size]
        self.b[fixed], self.free[fixed] = ends[fixed], False
        self.active[blocked[blocked >= step.size] - step.size] = True
        return bool(blocked.size)


def _newton(matrix: Floats, residuals: Floats, slope: Floats, noise: float) -> tuple[Floats, float]:
    """Minimise ½‖matrix·d + residuals‖² + slopeᵀd, whose columns have norms of about one at most."""
    step = np.zeros(slope.size)
    if not matrix.size:
        return (-slope, np.inf) if np.abs(slope).max(initial=0.0) > noise else (step, 1.0)
    turned, upper, order = qr_multiply(matrix, residuals, pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > _NOISE)
    square, first, rest = upper[:rank, :rank], order[:rank], order[rank:]
    forward = solve_triangular(square, slope[first], trans="T", check_finite=False)
    if rest.size:
        through = solve_triangular(square, upper[:rank, rank:], check_finite=False)
        flat = slope[rest] - slope[first] @ through
        # Rounding tilts a flat direction towards any nearly flat one, whose slope it then seems to have.
        doubt = noise * slope.size + _NOISE * np.linalg.norm(forward)
        flat[np.abs(flat) <= doubt * (1 + np.abs(through).sum(axis=0))] = 0.0
        if flat.any():
            step[first], step[rest] = through @ flat, -flat
            return step, np.inf
    step[first] = solve_triangular(square, -turned[:rank] - forward, check_finite=False)
    return step, 1.0
