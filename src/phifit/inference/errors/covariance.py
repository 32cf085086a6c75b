"""Which standard errors a fit may have. The loss gives its own; the bootstrap serves any."""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import EPS
from phifit.errors import OptionError, quoted, suggestion
from phifit.interrupts import interruptible
from phifit.linalg.factorisation import RESOLUTION, GramFactorisation
from phifit.notes import Note, Option
from phifit.objective.constraints import as_matrix
from phifit.objective.covariance import BOOTSTRAP, Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.solvers.least_squares.plain import factorise

#: A constraint binds within this share of the coefficients' natural size, which a general solver reaches,
#: or within the rounding of its own terms.
BINDING, ROUNDING = 1e-6, 1e-11

NO_SPARE_ROWS = Note(
    "no_spare_rows", "There are no standard errors, since no rows are left over to measure the spread."
)
_EXACT = "The fit passes exactly through every row, so its standard errors are 0 and it has no tests."
_UNDECIDED = "the data does not tell all the columns apart"
_INDEPENDENT_ROWS = "classical", "HC0", "HC1", "HC2", "HC3", "iid"
_CLUSTER = Option("cluster")


def check_se(
    se: str | None, loss: Loss, penalty: Penalty | None, *, clustered: int, choosing: bool = False
) -> None:
    """Refuse, before any work, standard errors that do not apply.

    `clustered` counts the columns that make clusters. `choosing`: the formula has `auto`.
    """
    if se == "auto" and not clustered:
        return
    irregular, asked = why_irregular(loss, penalty is not None), Option("se", str(se))
    if irregular and se is not None and str(se).lower() not in ("auto", "bootstrap"):
        raise OptionError(
            "bad_se", asked, f" does not hold here, since {irregular}. Use ", BOOTSTRAP, " to see the spread."
        )
    method = None if se is None else method_named(se, loss)
    remedy: tuple[str, ...]
    if clustered and method == "HAC" and not loss.quadratic:
        remedy = _CLUSTER, ". Leave that out: rows that share a ", Option("time"), " may be correlated too."
        raise OptionError("bad_se", asked, " under this loss takes one series, so it cannot use ", *remedy)
    if clustered > 1 and method in ("CR2", "HAC", "bootstrap"):
        remedy = "Give one, or use ", Option("se", "auto"), "."
        raise OptionError("bad_se", asked, " takes one column of clusters, not two. ", *remedy)
    if method in ("CR1", "CR2") and not clustered:
        remedy = _CLUSTER, ", or use ", Option("se", "HC1" if "HC1" in loss.se_methods else "auto"), "."
        raise OptionError("bad_se", asked, " is for clusters. Name their column with ", *remedy)
    if clustered and method in _INDEPENDENT_ROWS:
        remedy = _CLUSTER, ". Use ", Option("se", "auto"), "."
        raise OptionError("bad_se", asked, " takes the rows to be independent, so it cannot use ", *remedy)
    folds = choosing or (penalty is not None and penalty.strength == "auto")
    if clustered and not folds and (method is None or (method == "auto" and irregular)):
        cause = " would change nothing, since this fit has no standard errors. Leave it out, or use "
        raise OptionError("unused_option", _CLUSTER, cause, BOOTSTRAP, ".")


def covariance(problem: Problem, estimate: Estimate, se: str | None) -> Covariance | None:
    """The coefficients' covariance by the method `se`; None where the fit has none by default."""
    if se is None:
        return None
    method, irregular = method_named(se, problem.loss), why_irregular(problem.loss, problem.penalised)
    if irregular and method == "auto":
        return None
    if not estimate.solution.converged:
        return withheld(method, "the descent stopped short of the optimum. Give it more iterations")
    fixed: tuple[int, ...] = ()
    if problem.constraints and not irregular:
        free, binding, fixed = _free_of_constraints(problem, estimate)
        if binding or free is None:
            irregular = f"the fit is held by {quoted(binding)}" if binding else _UNDECIDED
            if method != "bootstrap":
                return withheld(method, f"{irregular}. ", BOOTSTRAP, " shows how much the coefficients vary")
        elif free.factor and not free.factor.rank:
            df = problem.rows.totals.n
            return Covariance(method, np.zeros((problem.rows.width, 1)), df, fixed=fixed)
        else:
            estimate, problem = free, problem if method == "bootstrap" else replace(problem, constraints=())
    if problem.rows.weighting.known_spread:
        from phifit.inference.errors.known_spread import known_covariance, takes_known_errors

        if takes_known_errors(problem, method):
            return replace(known_covariance(problem, estimate), fixed=fixed)
    if not problem.penalised and estimate.factor and problem.rows.df <= estimate.factor.rank:
        return Covariance(method, None, 0, (NO_SPARE_ROWS,))
    errors = interruptible(problem.rows.width, lambda: _of_responses(problem, estimate, method))
    if (rule := problem.rows.weighting.rule) is not None and rule.curve is not None:
        from phifit.inference.errors.estimated_weights import adjusted

        errors = adjusted(errors, rule.curve, problem, estimate, method)
    if fixed:
        errors = replace(errors, fixed=fixed)
    if not irregular or errors.root is None:
        return errors
    text = f"The errors show how much the fit varies, but give no tests or intervals, since {irregular}."
    return replace(errors.noting(Note("untestable", text)), testable=False)


def why_irregular(loss: Loss, penalised: bool) -> str | None:
    """Why the estimate is not near normal about the truth, if that is known before the fit."""
    return "a penalty biases the coefficients" if penalised else loss.why_irregular


def is_exact(factor: GramFactorisation, rss: float, response: int) -> bool:
    """Whether least squares left only the rounding of its own sums, in which any pattern is an artefact."""
    squares, width = factor.gram.diagonal(), factor.kept.size
    if rss > EPS * squares[width + response]:
        return False
    cancelled = squares[width + response] + np.square(factor.coef[response]) @ squares[:width]
    return bool(rss <= RESOLUTION**2 * cancelled)


def binding_constraints(problem: Problem, estimate: Estimate) -> list[str]:
    """The constraints that the optimum rests on; or all, if they keep columns that are not told apart."""
    if equations := [one.text for one in problem.constraints if one.equal]:
        return equations
    free, binding, _ = _free_of_constraints(problem, estimate)
    return list(problem.constraint_texts) if free is None else binding


def _free_of_constraints(
    problem: Problem, estimate: Estimate
) -> tuple[Estimate | None, list[str], tuple[int, ...]]:
    """The estimate in the space that the equalities leave, what else holds it, and the fixed coefficients.

    There is no such estimate if the data leaves a direction in that space open.
    """
    factor, fixed = estimate.factor, tuple[int, ...]()
    equations = [one for one in problem.constraints if one.equal]
    if equations and factor is None and problem.rows.width < problem.rows.totals.size:
        # Columns that only a constraint tells apart, such as every level of a category that sums to zero.
        factor = replace(whole := factorise(problem.rows), kept=np.ones_like(whole.kept))
    if factor is None or not factor.gram.size:
        return None, _binding(problem, estimate, None, ()), ()
    if equations:
        from phifit.inference.errors.restricted import restricted

        if (found := restricted(factor, problem.rows.basis, equations)) is None:
            return None, _binding(problem, estimate, None, ()), ()
        factor, fixed = found
    elif factor.rank != factor.kept.sum():
        return None, _binding(problem, estimate, None, ()), ()
    first = estimate.s_estimate
    estimate = replace(estimate, factor=factor, s_estimate=first and first._replace(factor=factor))
    return estimate, _binding(problem, estimate, factor, fixed), fixed


def _binding(
    problem: Problem, estimate: Estimate, factor: GramFactorisation | None, fixed: tuple[int, ...]
) -> list[str]:
    """The inequalities that the optimum rests on."""
    basis = problem.rows.basis
    constraints = [one for one in problem.constraints if not (one.equal or {*one.multipliers} <= {*fixed})]
    matrix, limits = as_matrix(constraints, basis.width)
    coef = basis.user_coef(estimate.coef, estimate.coef_low)
    natural = np.abs(limits)
    if factor is not None:
        errors = np.hypot.reduce(matrix @ basis.user_directions(factor.whiten), axis=1, initial=0.0)
        norms = np.sqrt(factor.gram.diagonal() / problem.rows.totals.n)
        # One wild y inflates its own norm, but not that of a robust fit.
        natural = errors * min(norms[-1], norms[: basis.width] @ np.abs(estimate.coef))
    held = limits - matrix @ coef <= BINDING * natural + ROUNDING * (np.abs(matrix) @ np.abs(coef))
    return list(dict.fromkeys(one.text for one, at in zip(constraints, held, strict=True) if at))


def method_named(se: str, loss: Loss) -> str:
    """The method's own spelling."""
    if se == "auto":
        return se
    known = *loss.se_methods, "auto", "bootstrap"
    if method := next((name for name in known if name.lower() == str(se).lower()), None):
        return method
    hint = suggestion(str(se), known, "methods")
    raise OptionError(
        "bad_se", "There is no method ", Option("se", str(se)), f' for the loss "{loss.name}". {hint}'
    )


def _of_responses(problem: Problem, estimate: Estimate, method: str) -> Covariance:
    if problem.rows.responses == 1:
        return _of_response(problem, estimate, method, 0)
    if (factor := estimate.factor) and method.startswith("HC"):
        from phifit.inference.errors.sandwich import Sandwich, least_squares_scores

        if not any(is_exact(factor, one.objective, k) for k, one in enumerate(estimate.responses)):
            # One sweep serves all, as they share the leverages.
            scales = np.array([[one.scale] for one in estimate.responses], float)
            scores = partial(least_squares_scores, estimate.coef)
            return Sandwich.of(problem.rows, factor).independent(method, scores, scales)
    each = [_of_response(problem, estimate, method, response) for response in range(problem.rows.responses)]
    roots = [errors.root for errors in each if errors.root is not None]
    if len(roots) < len(each):
        return next(errors for errors in each if errors.root is None)
    padded = np.zeros((len(roots), problem.rows.width, max(root.shape[1] for root in roots)))
    for own, root in zip(padded, roots, strict=True):
        own[:, : root.shape[1]] = root
    return Covariance(
        each[0].method,
        padded,
        min(errors.df for errors in each),
        tuple(dict.fromkeys(note for errors in each for note in errors.notes)),
        unmeasured=tuple(sorted({at for errors in each for at in errors.unmeasured})),
        term_df=each[0].term_df,
    )


def _of_response(problem: Problem, estimate: Estimate, method: str, response: int) -> Covariance:
    rows, loss, one = problem.rows, problem.loss, problem.rows.responses == 1
    factor = None if problem.regularised else estimate.factor
    if loss.quadratic and method == "auto":
        method = "classical" if rows.weighting.cluster is None else "CR1"
    if factor and loss.quadratic and is_exact(factor, estimate.response(response).objective, response):
        note = Note("exact_fit", "" if one else f"Response {response}: ", _EXACT)
        return Covariance(method, np.zeros((rows.width, 1)), rows.df - factor.rank, (note,))
    if method == "bootstrap":
        from phifit.inference.errors.bootstrap import bootstrap

        errors = bootstrap(problem, estimate, response)
    elif rows.basis.design.absorbed:
        errors = loss.absorbed_covariance(problem, estimate, method)
    else:
        errors = loss.covariance(problem, estimate, method, response)
    if factor and (rows.weighting.cluster is not None or method == "HAC"):
        from phifit.inference.errors.sandwich import checked_by_design

        return checked_by_design([errors], rows, factor, response, estimate.response(response).scale or 0.0)[
            0
        ]
    return errors
