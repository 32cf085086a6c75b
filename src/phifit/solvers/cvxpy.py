"""Any convex loss, with its penalty and constraints, as a CVXPY program.

The program is posed in whitened coefficients and in units of a typical residual, since a conic solver's
tolerances are absolute. Its answer is then held to the native solver's standard, on the original data.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.errors import OptionError, SolverError
from phifit.linalg.factorisation import GramFactorisation
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block, Sample
from phifit.solvers.least_squares.plain import FAILED_GAP, factorise
from phifit.solvers.least_squares.wide import is_wide
from phifit.solvers.qp.active_set import FEASIBLE
from phifit.solvers.regularise import regulariser_of

#: Rows × columns that CVXPY is given. At this size it takes minutes and some gigabytes.
MAX_CELLS = 5_000_000
#: The program also holds dense squares with a side of this many columns.
MAX_WIDTH = 5000
_TOLERANCES = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-13)
#: The relative excess of the objective past which CVXPY has failed, and not merely stopped a little early.
_FAILED = 1e-6
#: An interior point stays about this far, relatively, from the zeros and bounds that it tends to.
_INTERIOR = 1e-8
#: A mean residual this many times the size of the fit is all outliers.
_DOMINATED = 100.0


@dataclass(frozen=True, eq=False)
class _Program:
    """The coefficients are origin + unit·directions·u, and the residuals are measured in `unit` too."""

    problem: Problem
    sample: Sample
    regulariser: Regulariser
    origin: Floats
    directions: Floats
    unit: float

    @property
    def shares(self) -> Floats:
        """What each row's loss is multiplied by in the mean loss."""
        sample = self.sample
        total_weight = sample.counts * sample.weights
        if self.problem.loss.family == "huber":
            return sample.counts / np.sqrt(sample.counts.sum() * total_weight.sum())
        return total_weight / total_weight.sum()


def solve_convex(problem: Problem) -> Estimate:
    """CVXPY's optimum if it passes the check. One that only just misses is replaced, and a note says so."""
    _check_supported(problem)
    cvxpy = _import_cvxpy()
    program = _program(problem)
    coef, iterations = _optimum(cvxpy, program)
    certified = problem.loss.solve(problem)
    best, reached = (_objective(program, one, certified.scale) for one in (certified.coef, coef))
    excess = (reached - best) / (abs(best) + 1e-3 * _objective_unit(program))
    if not abs(excess) < _FAILED:
        raise SolverError(f'CVXPY missed the optimum by a relative {abs(excess):.1e}. Use solver="auto".')
    solution = Solution("CVXPY", iterations, float(abs(excess)), unique=certified.solution.unique)
    if _passes(program, coef, certified, excess):
        objective = certified.objective * (reached / best if best > 0 else 1.0)
        return replace(certified, coef=coef, coef_low=None, objective=objective, solution=solution)
    note = "CVXPY stopped just short of the least objective, so this is the native solver's optimum."
    return replace(
        certified, solution=replace(solution, gap=certified.solution.gap), notes=(*certified.notes, note)
    )


def _import_cvxpy() -> Any:
    try:
        import cvxpy
    except ImportError:
        raise OptionError(
            'solver="cvxpy" needs CVXPY. Install it with: pip install cvxpy. '
            'Or use solver="auto", which solves the same problems.'
        ) from None
    return cvxpy


def _check_supported(problem: Problem) -> None:
    rows = problem.rows
    if getattr(problem.loss, "scale", None) == "mad":
        raise OptionError('Huber with scale="mad" is no convex program. Use scale="joint", or solver="auto".')
    size = rows.totals.size if rows.source.size is None else rows.source.size
    if size * rows.width > MAX_CELLS or rows.width > MAX_WIDTH:
        raise OptionError(
            f'solver="cvxpy" holds all of Φ, here {size:,} × {rows.width:,} values, and its limit is '
            f'{MAX_CELLS:,} values in {MAX_WIDTH:,} columns. Use solver="auto".'
        )


def _every_row(block: Block) -> Ints:
    return np.arange(block.size)


def _program(problem: Problem) -> _Program:
    rows = problem.rows
    factor = None if is_wide(rows) else factorise(rows)
    sample, regulariser = rows.gather(_every_row), regulariser_of(problem, factor)
    total_weight = sample.weights * sample.counts
    origin = regulariser.feasible
    if (
        factor is not None
        and problem.loss.family != "l2"
        and problem.penalty is None
        and not problem.constraints
    ):
        origin = factor.coef[0]
    unit = max(
        np.average(np.abs(sample.y - sample.phi @ origin), weights=total_weight),
        1e-6 * np.abs(sample.y).mean(),
    )
    return _Program(
        problem,
        sample,
        regulariser,
        origin,
        _directions(problem, sample, regulariser, factor),
        unit or 1.0,
    )


def _directions(
    problem: Problem, sample: Sample, regulariser: Regulariser, factor: GramFactorisation | None
) -> Floats:
    """Whitening would make a penalty's corners ill-conditioned, so with one the columns are only scaled."""
    total_weight = sample.weights * sample.counts
    if factor is not None and problem.penalty is None and (factor.kept == regulariser.kept).all():
        return factor.whiten * np.sqrt(total_weight.sum())
    norms = np.sqrt(total_weight @ np.square(sample.phi) / total_weight.sum())
    return np.diag(1 / np.where(norms > 0, norms, 1.0))[:, regulariser.kept]


def _objective_unit(program: _Program) -> float:
    loss, sample = program.problem.loss, program.sample
    if loss.family == "linf":
        return program.unit * float(np.sqrt(sample.weights.mean()))
    return program.unit ** (2 if loss.family == "l2" else 1)


def _optimum(cp: Any, program: _Program) -> tuple[Floats, int]:
    sample, regulariser, unit = program.sample, program.regulariser, program.unit
    if not program.directions.size:
        return program.origin, 0
    u = cp.Variable(program.directions.shape[1])
    residuals = (sample.y - sample.phi @ program.origin) / unit - (sample.phi @ program.directions) @ u
    goal, steps = _loss(cp, program, residuals), unit * program.directions
    l1, l2 = regulariser.l1 / _objective_unit(program), np.sqrt(regulariser.l2 / _objective_unit(program))
    for weights, size in (l1, cp.norm1), (l2, lambda vector: cp.sum_squares(vector) / 2):
        if (at := np.flatnonzero(weights)).size:
            goal += size(weights[at] * program.origin[at] + (weights[at, None] * steps[at]) @ u)
    A, c, E, e = regulariser.as_rows()
    constraints = [breach <= 0 for breach in _breaches(A, c, program, u)]
    constraints += [breach == 0 for breach in _breaches(E, e, program, u)]
    posed = cp.Problem(cp.Minimize(goal), constraints)
    with warnings.catch_warnings(), np.errstate(divide="ignore", invalid="ignore"):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # The check that follows decides.
        try:
            posed.solve(solver=cp.CLARABEL, **_TOLERANCES)
        except cp.SolverError as error:
            raise SolverError(f'CVXPY failed: {error} Use solver="auto".') from error
    if u.value is None:
        raise SolverError(f'CVXPY reports "{posed.status}" for a problem with an optimum. Use solver="auto".')
    coef = program.origin + steps @ u.value
    return regulariser.snapped(coef, _INTERIOR * np.abs(steps).max(axis=1)), int(posed.solver_stats.num_iters)


def _breaches(rows: Floats, limits: Floats, program: _Program, u: Any) -> list[Any]:
    turned = rows @ program.directions * program.unit
    norms = np.linalg.norm(turned, axis=1)
    at = np.flatnonzero(norms)
    room = (limits - rows @ program.origin)[at] / norms[at]
    return [(turned[at] / norms[at, None]) @ u - room] if at.size else []


def _loss(cp: Any, program: _Program, residuals: Any) -> Any:
    """The mean loss over `_objective_unit`."""
    loss: Any = program.problem.loss
    shares, weights = program.shares, program.sample.weights
    if loss.family == "l2":
        return cp.sum_squares(cp.multiply(np.sqrt(shares), residuals)) / 2
    if loss.family == "quantile":
        return loss.multiplier * (shares @ cp.abs(residuals) / 2 + (loss.tau - 0.5) * (shares @ residuals))
    typical = float(np.sqrt(weights.mean()))
    residuals, shares = cp.multiply(np.sqrt(weights) / typical, residuals), shares * typical
    if loss.family == "linf":
        return cp.norm_inf(residuals)
    # s·ρ(r/s) is the least of (r − v)²/2s + k·|v|, which is jointly convex (Owen, 2007).
    beyond = cp.Variable(shares.size)
    scale = cp.Variable(nonneg=True) if loss.scale == "joint" else loss.scale / (program.unit * typical)
    middle = cp.quad_over_lin(cp.multiply(np.sqrt(shares), residuals - beyond), scale) / 2
    return middle + loss.k * (shares @ cp.abs(beyond)) + _scale_cost(program) * typical * scale


def _scale_cost(program: _Program) -> float:
    """What proposal 2 adds to the mean loss for each unit of scale."""
    from phifit.compiled.rho import huber_gamma
    from phifit.solvers.m_estimation.huber import scale_df

    loss: Any = program.problem.loss
    share = program.shares.sum() / program.sample.counts.sum()
    return (
        scale_df(program.problem, int(program.regulariser.kept.sum()))
        * huber_gamma(loss.k)
        / 2
        * share
        * (loss.scale == "joint")
    )


def _objective(program: _Program, coef: Floats, scale: float | None) -> float:
    """The mean loss and the penalty, on the original rows."""
    loss: Any = program.problem.loss
    sample, shares = program.sample, program.shares
    residuals = sample.y - sample.phi @ coef
    sizes = np.sqrt(sample.weights) * np.abs(residuals)
    if loss.family == "l2":
        value = shares @ np.square(residuals) / 2
    elif loss.family == "quantile":
        value = loss.multiplier * shares @ (residuals * (loss.tau - (residuals < 0)))
    elif loss.family == "linf":
        value = sizes.max()
    else:
        assert scale is not None
        middle = np.minimum(sizes, loss.k * scale)
        value = (
            shares @ (middle**2 / (2 * scale or 1.0) + loss.k * (sizes - middle))
            + _scale_cost(program) * scale
        )
    return float(value) + program.regulariser.value(coef)


def _passes(program: _Program, coef: Floats, certified: Estimate, excess: float) -> bool:
    """Whether the objective meets the certified one; and the coefficients too, where they are unique.

    An objective that is right to twelve digits says only six of the coefficients near a smooth optimum,
    and none if an outlier makes up all of it.
    """
    sample, regulariser = program.sample, program.regulariser
    if not (abs(excess) < FAILED_GAP and regulariser.excess(coef) <= FEASIBLE):
        return False
    norms = np.sqrt(np.square(sample.phi).mean(axis=0))
    size = norms @ np.abs(certified.coef) + np.median(np.abs(sample.y - sample.phi @ certified.coef))
    if certified.solution.unique is False:
        # A very light penalty is too small a part of the objective for that to vouch for it.
        shrunk = regulariser.value(coef) <= (1 + _FAILED) * regulariser.value(certified.coef)
        return bool(shrunk and program.unit <= _DOMINATED * size)
    same_corners = (regulariser.held(coef) == regulariser.held(certified.coef)).all()
    return bool(same_corners and (norms * np.abs(coef - certified.coef)).max() <= FAILED_GAP * size)
