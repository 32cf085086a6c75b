"""Stating a problem's penalty and constraints in the working basis."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.compiled.gram import check_side
from phifit.design.restrictions import Constraint
from phifit.errors import OptionError, quoted
from phifit.linalg.factorisation import REDUNDANT_ROUNDINGS, GramFactorisation
from phifit.objective.constraints import Names, as_matrix, read_constraints
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.extreme_weights import ON_GRAM, check_weights
from phifit.solvers.qp.active_set import feasible_point

#: A variance below this share of the mean square is the rounding of their difference.
_CANCELLED = 1e-13
#: A column with less than this share in a vanishing combination takes no part in it.
_NO_PART = 1e-9
#: Constant columns × all columns up to which the former are left out as redundant: 80 MB.
_MOST_NAMED = 10_000_000


class Moments(NamedTuple):
    """The weighted mean and mean square of each working column."""

    means: Floats
    squares: Floats

    @classmethod
    def of(cls, rows: Rows, gram: Floats | None) -> "Moments":
        """From the Gram matrix if that has a column of ones, else by a sweep."""
        if gram is not None and rows.basis.design.intercept:
            return cls(gram[0, : rows.width] / gram[0, 0], gram.diagonal()[: rows.width] / gram[0, 0])
        sums, squares = rows.sweep(_sums)
        return cls(sums / rows.totals.total_weight, squares / rows.totals.total_weight)

    def deviations(self, basis: WorkingBasis) -> Floats:
        """Standard deviations; 0 for a column that varies by rounding alone."""
        variances = self.squares - self.means**2
        rounding = REDUNDANT_ROUNDINGS * basis.precision * (basis.shift * basis.scale + self.means)
        return np.sqrt(np.where(variances > _CANCELLED * self.squares + rounding**2, variances, 0.0))


def regulariser_of(
    problem: Problem, factor: GramFactorisation | None, moments: Moments | None = None
) -> Regulariser:
    """The problem's penalty and constraints. Without a factor, only constant columns are found redundant."""
    rows, penalty = problem.rows, problem.penalty
    basis = rows.basis
    regulariser = _in_working_basis(read_constraints(problem.constraints, basis.design), basis)
    if penalty is None:
        return _without_redundant(regulariser, {} if factor is None else _vanishing(factor, regulariser))
    moments = moments or Moments.of(rows, None if factor is None else factor.gram)
    deviations = moments.deviations(basis)
    if (ON_GRAM * deviations**2 < moments.squares)[basis.design.intercept :].any():
        check_weights(rows, ON_GRAM)
    constant = _constant(moments, deviations, basis, regulariser)
    if np.count_nonzero(constant) * basis.width > _MOST_NAMED:
        # Too many to give each a vanishing combination. The penalty holds them at 0 instead.
        deviations = np.where(constant, 1.0, deviations)
        constant &= sum(_weights(penalty, basis, deviations)) == 0
        check_side(int(np.sqrt(np.count_nonzero(constant) * basis.width)))
    l1, l2 = _weights(penalty, basis, deviations)
    regulariser = replace(regulariser, l1=l1, l2=l2)
    redundant = {} if factor is None else _vanishing(factor, regulariser)
    for j in np.flatnonzero(constant).tolist():
        redundant[j] = np.zeros(basis.width)
        redundant[j][[0, j]] = -moments.means[j], 1.0
    return _without_redundant(regulariser, redundant)


def _sums(block: Block) -> tuple[Floats, Floats]:
    total_weight = np.ones(block.size) if block.total_weight is None else block.total_weight
    sparse = block.sparse is not None
    squares = (
        (block.sparse_matrix * block.sparse_matrix).T @ total_weight if sparse else np.zeros(block.full_width)
    )
    squares[block.dense_at] = np.square(block.unpacked()) @ total_weight
    return block.transposed(total_weight), squares[: block.width]


def _weights(penalty: Penalty, basis: WorkingBasis, deviations: Floats) -> tuple[Floats, Floats]:
    design = basis.design
    factors = np.full(basis.width, float(penalty.strength))
    if penalty.factors:
        names = Names(design)
        named = [(names.find(name, "the penalty's factors"), factor) for name, factor in penalty.factors]
        # A coefficient's own factor outranks its term's.
        for positions, factor in sorted(named, key=lambda pair: -len(pair[0])):
            if factor and design.intercept and 0 in positions:
                raise OptionError("The intercept is never penalised. Leave it out of the penalty's factors.")
            factors[positions] = float(penalty.strength) * factor
    factors[: design.intercept] = 0.0
    if penalty.standardize:
        units = deviations
    else:
        # The diagonal undoes the scaling of a centred power, and leaves its centring.
        units = basis.scale if design.to_user is None else basis.scale * np.abs(design.to_user[0].diagonal())
    return penalty.l1_ratio * factors * units, (1 - penalty.l1_ratio) * factors * units**2


def _vanishing(factor: GramFactorisation, regulariser: Regulariser) -> dict[int, Floats]:
    """The combinations that neither the loss, the penalty nor a constraint can see, by redundant column."""
    if not factor.null.size:
        return {}
    seen = (regulariser.l1 > 0) | (regulariser.l2 > 0) | regulariser.constrained()
    parts = np.abs(factor.null) * np.sqrt(factor.gram.diagonal()[: seen.size, None])
    unseen = parts[seen].sum(axis=0) <= _NO_PART * parts.sum(axis=0)
    columns = np.flatnonzero(~factor.kept).tolist()
    return {j: factor.null[:, k] for k, j in enumerate(columns) if unseen[k] and not seen[j]}


def _constant(moments: Moments, deviations: Floats, basis: WorkingBasis, regulariser: Regulariser) -> Mask:
    """The columns that are zero, or that a free intercept stands in for."""
    constrained = regulariser.constrained()
    absorbed = (np.arange(basis.width) > 0) & (basis.design.intercept and not constrained[0])
    return (deviations == 0) & ~constrained & (absorbed | (moments.squares == 0))


def _without_redundant(regulariser: Regulariser, redundant: dict[int, Floats]) -> Regulariser:
    if not redundant:
        return regulariser
    kept = regulariser.kept.copy()
    kept[list(redundant)] = False
    zeroed = {
        name: np.where(kept, getattr(regulariser, name), 0.0) for name in ("lower", "upper", "feasible")
    }
    null = np.column_stack([redundant[j] for j in sorted(redundant)])
    return replace(regulariser, kept=kept, null=null, **zeroed)


def _in_working_basis(constraints: list[Constraint], basis: WorkingBasis) -> Regulariser:
    """Feasibility is decided in the user's units, where rows that centring makes nearly parallel are not."""
    if not constraints:
        return _collected([], basis.width)
    point = feasible_point(_collected(constraints, basis.width))
    if point is None:
        raise OptionError(
            f"These constraints cannot all hold: {quoted(_conflict(constraints, basis.width))}. "
            "Loosen or remove one."
        )
    regulariser = _collected([_converted(one, basis) for one in constraints], basis.width)
    start = np.clip(working_coef(basis, point), regulariser.lower, regulariser.upper)
    # What no constraint touches starts from 0, which is nearer to the optimum than the image of the user's 0.
    return replace(regulariser, feasible=np.where(regulariser.constrained(), start, 0.0))


def working_coef(basis: WorkingBasis, user: Floats) -> Floats:
    """The inverse of `WorkingBasis.user_coef`."""
    coef = working_directions(basis, user[:, None])[:, 0]
    coef[: basis.design.intercept] -= basis.response_shift[0]
    return coef


def working_directions(basis: WorkingBasis, user: Floats) -> Floats:
    """The inverse of `WorkingBasis.user_directions`."""
    to_user = basis.design.to_user
    directions = user.copy() if to_user is None else np.linalg.solve(to_user[0], user)
    if basis.design.intercept:
        directions[0] += basis.shift @ directions
    return directions / basis.scale[:, None]


def _converted(constraint: Constraint, basis: WorkingBasis) -> Constraint:
    to_user, multipliers, limit = basis.design.to_user, constraint.multipliers, constraint.limit
    if to_user is None and not (basis.design.intercept and 0 in multipliers):
        return constraint._replace(multipliers={j: v * basis.scale[j] for j, v in multipliers.items()})
    row = np.zeros(basis.width)
    row[list(multipliers)] = list(multipliers.values())
    if to_user is not None:
        row = row @ to_user[0]
    if basis.design.intercept:
        limit -= row[0] * basis.response_shift[0]
        row = row - row[0] * basis.shift
    row *= basis.scale
    return constraint._replace(multipliers={j: row[j] for j in np.flatnonzero(row).tolist()}, limit=limit)


def _collected(constraints: list[Constraint], width: int) -> Regulariser:
    """Constraints on one coefficient become bounds, which solvers meet exactly."""
    lower, upper = np.full(width, -np.inf), np.full(width, np.inf)
    general = [one for one in constraints if len(one.multipliers) > 1]
    for one in constraints:
        if len(one.multipliers) == 1:
            ((j, multiplier),) = one.multipliers.items()
            if multiplier > 0 or one.equal:
                upper[j] = min(upper[j], one.limit / multiplier + 0.0)
            if multiplier < 0 or one.equal:
                lower[j] = max(lower[j], one.limit / multiplier + 0.0)
    box = Regulariser.box(lower, upper)
    if not general:
        return box
    rows, limits = as_matrix(general, width)
    return replace(box, rows=rows, limits=limits, equal=np.array([one.equal for one in general]))


def _conflict(constraints: list[Constraint], width: int) -> list[str]:
    """Texts that conflict, none of which can be spared: Chinneck and Dravnieks's deletion filter (1991)."""
    for text in dict.fromkeys(one.text for one in constraints):
        others = [one for one in constraints if one.text != text]
        if feasible_point(_collected(others, width)) is None:
            constraints = others
    return list(dict.fromkeys(one.text for one in constraints))
