"""Wald tests of linear hypotheses, written like constraints."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from phifit.arrays import Floats
from phifit.errors import OptionError, quoted
from phifit.inference.distributions import f_tail
from phifit.inference.fitted import Fitted, testable_root
from phifit.linalg.factorisation import NO_PART
from phifit.models.linear import LinearModel
from phifit.objective.constraints import Constraint, as_matrix, read_constraints

#: A singular value of rows of unit length below this is rounding.
SINGULAR = 1e-11
#: A sign that is not inside a term's brackets, as that of `period=` is.
_COMPARISON = re.compile(r"[=<>≤≥](?![^(]*\))(?![^\[]*\])")


@dataclass(frozen=True)
class Test:
    """An F test. Where `df2` is infinite, `statistic · df1` is the χ² statistic."""

    statistic: float
    df1: int
    df2: float
    p_value: float

    __test__ = False


def linear_test(fit: Fitted, hypotheses: Sequence[str]) -> Test:
    """The joint test that all the equations hold."""
    (root, df), model = testable_root(fit, "Tests are"), fit.model
    equations = _equations(fit, hypotheses)
    matrix, limits = _independent(*as_matrix(_estimated(equations, fit.model), len(model.names)))
    unmeasured = fit.errors.unmeasured if fit.errors else ()
    if blind := [model.names[j] for j in unmeasured if matrix[:, j].any()]:
        raise OptionError(
            "unmeasured", f"There is no standard error for {quoted(blind)}, and so no test. Name the others."
        )
    if fit.errors and fit.errors.term_df is not None:
        df = float(fit.errors.term_df[matrix.any(axis=0)].min())
    if fit.errors and not np.delete(matrix, fit.errors.fixed, axis=1).any(axis=1).all():
        raise OptionError(
            "untestable", f"{quoted(hypotheses)} is decided by the constraints, so it has no test."
        )
    turn, upper = orthonormal(matrix @ to_user(model))
    # The user's coefficients are linear in the working ones, but for the shift of y in the intercept.
    limits = limits - matrix[:, 0] * model.basis.response_shift[0]
    limits = limits if (origin := model.design.origin) is None else limits - matrix @ origin
    distances = turn @ model.working - scipy.linalg.solve_triangular(upper, limits, trans="T")
    if model.null.size and len(equations) > len(hypotheses):
        free = _beside_redundant(turn, model, [j for one in equations for j in one.multipliers])
        if not free.size:
            raise OptionError(
                "undetermined",
                f"{quoted(hypotheses)} cannot be told from the redundant {quoted(model.aliased)}, so it "
                "cannot be tested. Fit without one of them.",
            )
        distances, turn = free @ distances, free @ turn
    spread = turn @ root
    # Along a constraint, the variance cancels to its own rounding.
    spread[np.abs(spread).sum(axis=1) < SINGULAR * (np.abs(turn) @ np.abs(root)).sum(axis=1)] = 0.0
    if (test := wald_test(distances, spread, df)) is None:
        raise OptionError(
            "untestable",
            f"{quoted(hypotheses)} cannot be tested: the covariance has no variance in some direction, as "
            "with constraints, few clusters or an exact fit. Test fewer coefficients at once.",
        )
    return test


def named_directions(fit: Fitted, terms: Sequence[str]) -> Floats:
    """Orthonormal combinations of the working coefficients that span those of the terms."""
    equations = _estimated(_equations(fit, terms), fit.model)
    matrix, limits = _independent(*as_matrix(equations, len(fit.model.names)))
    if limits.any():
        raise OptionError("bad_hypothesis", f"{quoted(terms)} holds a number. Give only the terms' names.")
    return orthonormal(matrix @ to_user(fit.model))[0]


def _beside_redundant(turn: Floats, model: LinearModel, named: list[int]) -> Floats:
    """The mixtures of a term's equations that no redundant column of another term could stand in for."""
    others = model.null[:, ~np.isin(np.flatnonzero(~model.kept), named)] * model.kept[:, None]
    if not (others := others[:, others.any(axis=0)]).size:
        return np.eye(len(turn))
    mixtures, shares, _ = scipy.linalg.svd(turn @ (others / np.linalg.norm(others, axis=0)))
    return mixtures[:, np.count_nonzero(shares > NO_PART) :].T


def to_user(model: LinearModel) -> Floats:
    """Each of the user's coefficients as a combination of the working ones; zeros if it is redundant."""
    return np.nan_to_num(model.user_directions(np.diag(model.kept.astype(float))))


def orthonormal(rows: Floats) -> tuple[Floats, Floats]:
    """Combinations of the working coefficients as upperᵀ·turn, where the rows of `turn` are orthonormal.

    In the user's units, the coefficients of the powers of a timestamp are all but one and the same
    combination. Leaving out the columns that take no part keeps a whole term's span exact all the same.
    """
    used, turn = rows.any(axis=0), np.zeros_like(rows)
    basis, upper = np.linalg.qr(rows[:, used].T)
    turn[:, used] = basis.T
    return turn, upper


def wald_test(distances: Floats, root: Floats, df: float) -> Test | None:
    """The test that `distances`, with the covariance root·rootᵀ, are zero; None if that is singular."""
    sizes = np.hypot.reduce(root, axis=1, initial=0.0)
    if root.shape[1] < distances.size or not sizes.all():
        return None
    turn, values, _ = np.linalg.svd(root / sizes[:, None], full_matrices=False)
    if values[-1] < SINGULAR:
        return None
    statistic = float(np.mean(np.square((distances / sizes) @ turn / values)))
    return Test(statistic, distances.size, df, f_tail(statistic, distances.size, df))


def _equations(fit: Fitted, hypotheses: Sequence[str]) -> list[Constraint]:
    if not hypotheses or not all(isinstance(text, str) for text in hypotheses):
        raise OptionError(
            "bad_hypothesis", f'The hypotheses are {hypotheses!r}. Give one or more like "a = b" or "x = 0".'
        )
    texts = [text if _COMPARISON.search(text) else f"{text} = 0" for text in hypotheses]
    return list(read_constraints(texts, fit.model.design, "hypothesis"))


def _estimated(equations: list[Constraint], model: LinearModel) -> list[Constraint]:
    """A term's name stands for those of its coefficients that were estimated."""
    estimated = [one for one in equations if one.limit or model.kept[list(one.multipliers)].any()]
    testable = {one.text for one in estimated}
    equations = [*estimated, *(one for one in equations if one.text not in testable)]
    for equation in equations:
        if not equation.equal:
            raise OptionError(
                "bad_hypothesis", f'The hypothesis "{equation.text}" is one-sided. Write it with "=".'
            )
        if lost := [model.names[j] for j in equation.multipliers if not model.kept[j]]:
            raise OptionError(
                "undetermined",
                f"{quoted(lost)} is redundant, so it has no coefficient to test. Name the others.",
            )
    return equations


def _independent(matrix: Floats, limits: Floats) -> tuple[Floats, Floats]:
    """Without the equations that follow from the others."""
    sizes = np.linalg.norm(matrix, axis=1)
    _, upper, order = scipy.linalg.qr((matrix / sizes[:, None]).T, mode="economic", pivoting=True)
    kept = order[: np.count_nonzero(np.abs(upper.diagonal()) > SINGULAR)]
    point = np.linalg.lstsq(matrix[kept], limits[kept])[0]
    rounding = np.sqrt(SINGULAR) * (sizes * np.abs(point).max() + abs(limits))
    if (np.abs(matrix @ point - limits) > rounding).any():
        raise OptionError("bad_hypothesis", "The hypotheses contradict each other. Test them one at a time.")
    return matrix[kept], limits[kept]
