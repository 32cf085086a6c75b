"""Stating a problem's penalty and constraints in the working basis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.compiled.gram import check_side
from phifit.design.base import Design
from phifit.design.restrictions import Constraint
from phifit.errors import OptionError, quoted
from phifit.linalg.factorisation import GramFactorisation, rounding_of
from phifit.linalg.moments import Moments
from phifit.objective.constraints import Names, as_matrix
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Problem
from phifit.objective.regulariser import Regulariser
from phifit.rows.rows import Rows
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.extreme_weights import ON_GRAM, check_weights
from phifit.solvers.qp.active_set import feasible_point

#: A column with less than this share in a vanishing combination takes no part in it.
_NO_PART = 1e-9
#: A redundant column that differs from its combination by less than this share is flat to every solver.
INEXACT = 1e-12
#: Constant columns × all columns up to which the former are left out as redundant: 80 MB.
_MOST_NAMED = 10_000_000


def regulariser_of(
    problem: Problem, factor: GramFactorisation | None, moments: Moments | None = None
) -> Regulariser:
    """The problem's penalty and constraints. Without a factor, only constant columns are found redundant."""
    rows, penalty, basis = problem.rows, problem.penalty, problem.rows.basis
    regulariser = _with_blocks(_in_working_basis(problem.constraints, basis), problem)
    constants: dict[int, Floats] = {}
    if penalty is not None:
        moments = moments or Moments.of(rows, None if factor is None else factor.gram)
        regulariser, constants = _with_penalty(regulariser, penalty, rows, moments)
    redundant = (
        {} if factor is None else _vanishing(factor, regulariser, problem.constraints, basis)
    ) | constants
    if not redundant:
        return regulariser
    kept = regulariser.kept.copy()
    kept[list(redundant)] = False
    lower, upper, feasible = np.where(kept, [regulariser.lower, regulariser.upper, regulariser.feasible], 0.0)
    null = np.column_stack([redundant[j] for j in sorted(redundant)])
    return replace(regulariser, kept=kept, null=null, lower=lower, upper=upper, feasible=feasible)


def column_strengths(penalty: Penalty, design: Design) -> Floats:
    """The strength times each column's factor."""
    strengths = np.full(len(design.names), float(penalty.strength))
    if penalty.factors:
        names = Names(design)
        named = [(names.find(name, "the penalty's factors"), factor) for name, factor in penalty.factors]
        # A coefficient's own factor outranks its term's.
        for positions, factor in sorted(named, key=lambda pair: -len(pair[0])):
            if factor and design.intercept and 0 in positions:
                raise OptionError(
                    "bad_option", "The intercept is never penalised. Leave it out of the penalty's factors."
                )
            strengths[positions] = float(penalty.strength) * factor
    strengths[: design.intercept] = 0.0
    return strengths


def _with_blocks(regulariser: Regulariser, problem: Problem) -> Regulariser:
    """An identity block is a ridge, which solvers are quicker with, unless a path would scale it."""
    basis, to_user = problem.rows.basis, problem.rows.basis.design.to_user
    for columns, root, strength in problem.blocks:
        if root is None and to_user is None and problem.penalty is None:
            ridge = np.isin(np.arange(basis.width), columns) * (strength * basis.scale**2)
            regulariser = replace(regulariser, l2=regulariser.l2 + ridge)
        elif strength:
            part = np.zeros((len(columns if root is None else root), basis.width))
            part[:, columns] = np.eye(len(columns)) if root is None else root
            part = (part if to_user is None else part @ to_user[0]) * (basis.scale * strength**0.5)
            regulariser = replace(regulariser, root=np.vstack([regulariser.root, part]))
    return regulariser


def _with_penalty(
    regulariser: Regulariser, penalty: Penalty, rows: Rows, moments: Moments
) -> tuple[Regulariser, dict[int, Floats]]:
    """Also the vanishing combination of each column that is zero, or that a free intercept stands in for."""
    basis, design = rows.basis, rows.basis.design
    deviations, strengths = moments.deviations(basis), column_strengths(penalty, design)
    if (ON_GRAM * deviations**2 < moments.squares)[design.intercept :].any():
        check_weights(rows, ON_GRAM)
    tied = regulariser.constrained() | regulariser.coupled()
    absorbed = (np.arange(basis.width) > 0) & (design.intercept and not tied[0])
    constant = (deviations == 0) & ~tied & (absorbed | (moments.squares == 0))
    if np.count_nonzero(constant) * basis.width > _MOST_NAMED:
        # Too many to give each a vanishing combination. The penalty holds them at 0 instead.
        deviations = np.where(constant, 1.0, deviations)
        constant &= strengths == 0
        check_side(int(np.sqrt(np.count_nonzero(constant) * basis.width)))
    constants = {j: np.zeros(basis.width) for j in np.flatnonzero(constant).tolist()}
    for j, null in constants.items():
        null[[0, j]] = -moments.means[j], 1.0
    if penalty.standardize:
        units = deviations
    else:
        # The diagonal undoes the scaling of a centred power, and leaves its centring.
        units = basis.scale if design.to_user is None else basis.scale * np.abs(design.to_user[0].diagonal())
    l1, l2 = penalty.l1_ratio * strengths * units, (1 - penalty.l1_ratio) * strengths * units**2
    return replace(regulariser, l1=l1, l2=l2), constants


def _vanishing(
    factor: GramFactorisation,
    regulariser: Regulariser,
    constraints: Sequence[Constraint],
    basis: WorkingBasis,
) -> dict[int, Floats]:
    """The combinations that neither the loss, the penalty nor a constraint can see, by redundant column."""
    if not factor.null.size:
        return {}
    columns, norms = np.flatnonzero(~factor.kept), factor.norms
    penalised = penalty_sees(factor, regulariser, basis)
    at_most, _, exactly, _ = regulariser.as_rows()
    rates, pinned = _rates(factor, basis, at_most), _rates(factor, basis, exactly).any(axis=0)
    endless = (rates > 0).any(axis=0) != (rates < 0).any(axis=0)
    inexact = (factor.leftover > INEXACT * norms)[columns]
    if (drifting := columns[endless & inexact & ~pinned & ~penalised]).size:
        name = basis.design.names[drifting[0]]
        raise OptionError(
            "undecided_column",
            f'"{name}" is a combination of other columns but for rounding, and the constraints limit its '
            "coefficient on one side only, so it would grow until it fitted that rounding. Leave it out.",
            column=name,
        )
    named = np.isin(columns, [j for constraint in constraints for j in constraint.multipliers])
    seen = penalised | pinned | rates.any(axis=0) | named | (regulariser.feasible[columns] != 0)
    return {j: factor.null[:, k] for k, j in enumerate(columns.tolist()) if not seen[k]}


def penalty_sees(factor: GramFactorisation, regulariser: Regulariser, basis: WorkingBasis) -> Mask:
    """For each vanishing combination, whether the penalty changes along it."""
    separate = takes_part(factor)[regulariser.l1 + regulariser.l2 > 0].any(axis=0)
    # A block leaves no combination of its own columns undecided, though rounding may hide the rate.
    own = regulariser.root[:, ~factor.kept].any(axis=0)
    return np.asarray(separate | own | _rates(factor, basis, regulariser.root).any(axis=0))


def _rates(factor: GramFactorisation, basis: WorkingBasis, rows: Floats) -> Floats:
    """rows·null, less what is rounding: a combination is a regression, with errors from its inputs'."""
    null, noise = factor.null * takes_part(factor), rounding_of(factor.gram.diagonal(), basis)[: basis.width]
    errors = np.outer(np.linalg.norm(rows @ factor.whiten, axis=1), noise @ np.abs(null))
    rates = rows @ null
    return np.where(np.abs(rates) > errors + _NO_PART * (np.abs(rows) @ np.abs(null)), rates, 0.0)


def takes_part(factor: GramFactorisation) -> Mask:
    """Columns × vanishing combinations: whether the column has more than a rounding's share in it."""
    parts = np.abs(factor.null) * factor.norms[:, None]
    return (parts > _NO_PART * parts.max(axis=0, initial=0.0)) | ((factor.null != 0) & ~factor.kept[:, None])


def feasible_region(constraints: Sequence[Constraint], width: int) -> Regulariser:
    """The constraints in the user's units, with a point that meets them all."""
    region = _collected(constraints, width)
    if (point := feasible_point(region)) is None:
        texts = _conflict(constraints, width)
        raise OptionError(
            "infeasible",
            f"These constraints cannot all hold: {quoted(texts)}. Loosen or remove one.",
            constraints=texts,
        )
    return replace(region, feasible=point)


def _in_working_basis(constraints: Sequence[Constraint], basis: WorkingBasis) -> Regulariser:
    """Feasibility is decided in the user's units, where rows that centring makes nearly parallel are not."""
    if not constraints:
        return _collected([], basis.width)
    point = feasible_region(constraints, basis.width).feasible
    regulariser = _collected([_converted(one, basis) for one in constraints], basis.width)
    start = np.clip(working_coef(basis, point), regulariser.lower, regulariser.upper)
    # What no constraint touches starts from 0, which is nearer to the optimum than the image of the user's 0.
    return replace(regulariser, feasible=np.where(regulariser.constrained(), start, 0.0))


def working_coef(basis: WorkingBasis, user: Floats) -> Floats:
    """The inverse of `WorkingBasis.user_coef`."""
    step = user if basis.design.origin is None else user - basis.design.origin
    coef = working_directions(basis, step[:, None])[:, 0]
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
    if (origin := basis.design.origin) is not None:
        limit -= sum(v * origin[j] for j, v in multipliers.items())
    if to_user is None and not (basis.design.intercept and 0 in multipliers):
        scaled = {j: v * basis.scale[j] for j, v in multipliers.items()}
        return constraint._replace(multipliers=scaled, limit=limit)
    row = np.zeros(basis.width)
    row[list(multipliers)] = list(multipliers.values())
    if to_user is not None:
        row = row @ to_user[0]
    if basis.design.intercept:
        limit -= row[0] * basis.response_shift[0]
        row = row - row[0] * basis.shift
    row *= basis.scale
    return constraint._replace(multipliers={j: row[j] for j in np.flatnonzero(row).tolist()}, limit=limit)


def _collected(constraints: Sequence[Constraint], width: int) -> Regulariser:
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


def _conflict(constraints: Sequence[Constraint], width: int) -> list[str]:
    """Texts that conflict, none of which can be spared: Chinneck and Dravnieks's deletion filter (1991)."""
    for text in dict.fromkeys(one.text for one in constraints):
        others = [one for one in constraints if one.text != text]
        if feasible_point(_collected(others, width)) is None:
            constraints = others
    return list(dict.fromkeys(one.text for one in constraints))
