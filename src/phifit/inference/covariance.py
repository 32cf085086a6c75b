"""The one place that picks the standard errors. Methods are imported when chosen, to keep start-up short."""

from dataclasses import replace
from typing import Any

import numpy as np

from phifit.arrays import EPS
from phifit.errors import OptionError, quoted, suggestion
from phifit.interrupts import interruptible
from phifit.linalg.factorisation import RESOLUTION, GramFactorisation
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss, Problem

#: Each family's methods, beside "auto" and "bootstrap".
METHODS = {
    "l2": ("classical", "HC0", "HC1", "HC2", "HC3", "CR1"),
    "quantile": ("nid", "ker", "iid"),
    "huber": ("rlm",),
    "mm": ("lmrob",),
    "linf": (),
}
_INDEPENDENT_ROWS = ("classical", "HC0", "HC1", "HC2", "HC3", "iid")
_SPELLING = {name.lower(): name for names in (*METHODS.values(), ("auto", "bootstrap")) for name in names}

NO_SPARE_ROWS = "There are no standard errors, since no rows are left over to measure the spread."
_EXACT = "The fit passes exactly through every row, so its standard errors are 0 and it has no tests."
_SHRUNK = "a penalty biases the coefficients"
_EXTREME = "a minimax fit rests on a few extreme rows"


def check_se(
    se: str | None,
    loss: Loss,
    penalty: Any,
    *,
    clustered: bool,
    choosing: bool = False,
) -> None:
    """Refuse, before any work, standard errors that do not apply. `choosing`: the formula has `auto`."""
    if se == "auto" and not clustered:
        return
    method = None if se is None else _method(se)
    irregular = _irregular(loss, penalty)
    if method not in (None, "auto", "bootstrap"):
        if irregular:
            raise OptionError(
                f'se="{se}" does not hold here, since {irregular}. Use se="bootstrap" to see the spread.'
            )
        if method not in (known := METHODS[loss.family]):
            raise OptionError(
                f'se="{se}" is not for the loss "{loss.name}". Use {quoted([*known, "bootstrap"])}.'
            )
    if method == "CR1" and not clustered:
        raise OptionError('se="CR1" is for clusters. Name their column with cluster=, or use se="HC1".')
    if clustered and method in _INDEPENDENT_ROWS:
        raise OptionError(
            f'se="{se}" takes the rows to be independent, so it cannot use cluster=. Use se="auto".'
        )
    folds = choosing or (penalty is not None and penalty.strength == "auto")
    if clustered and not folds and (method is None or (method == "auto" and irregular)):
        raise OptionError(
            "cluster= would change nothing, since this fit has no standard errors. "
            'Leave it out, or use se="bootstrap".'
        )


def covariance(problem: Problem, estimate: Estimate, se: str | None) -> Covariance | None:
    """The coefficients' covariance by the method `se`; None where the fit has none by default."""
    if se is None:
        return None
    method, irregular = _method(se), _irregular(problem.loss, problem.penalty)
    if irregular and method == "auto":
        return None
    if method == "auto" and problem.loss.family == "l2":
        method = "classical" if problem.rows.weighting.cluster is None else "CR1"
    if not estimate.solution.converged:
        return withheld(method, "the descent stopped short of the optimum. Give it more iterations")
    if problem.constraints and not irregular:
        from phifit.inference.hypotheses import binding_constraints

        if not (binding := binding_constraints(problem, estimate)):
            problem = problem if method == "bootstrap" else replace(problem, constraints=())
        else:
            irregular = f"the fit is held by {quoted(binding)}"
            if method != "bootstrap":
                return withheld(method, f'{irregular}. se="bootstrap" shows how much the coefficients vary')
    if (
        problem.penalty is None
        and estimate.factor is not None
        and problem.rows.totals.n <= estimate.factor.rank
    ):
        return Covariance(method, None, 0, (NO_SPARE_ROWS,))
    errors = interruptible(problem.rows.width, lambda: _by_method(problem, estimate, method))
    if not irregular:
        return errors
    note = f"The errors show how much the fit varies, but give no tests or intervals, since {irregular}."
    return replace(
        errors, testable=False, notes=errors.notes if errors.root is None else (*errors.notes, note)
    )


def why_untestable(errors: Covariance | None, loss: Loss, penalty: Any) -> str | None:
    """Why a fit has no tests or intervals, if it has none."""
    if errors is not None and errors.root is not None and errors.testable:
        return None
    if irregular := _irregular(loss, penalty):
        return f"This fit has no tests or intervals, since {irregular}."
    if errors is None:
        return "This fit has no tests or intervals, since it was made with se=None. Fit it again without."
    return " ".join(["This fit has no tests or intervals.", *errors.notes])


def is_exact(factor: GramFactorisation, rss: float, response: int) -> bool:
    """Whether least squares left only the rounding of its own sums, in which any pattern is an artefact."""
    squares, width = factor.gram.diagonal(), factor.kept.size
    if rss > EPS * squares[width + response]:
        return False
    cancelled = squares[width + response] + np.square(factor.coef[response]) @ squares[:width]
    return bool(rss <= RESOLUTION**2 * cancelled)


def _method(se: Any) -> str:
    if isinstance(se, str) and (method := _SPELLING.get(se.lower())):
        return method
    raise OptionError(f'There is no method se="{se}". {suggestion(str(se), _SPELLING.values(), "methods")}')


def _irregular(loss: Loss, penalty: Any) -> str | None:
    """Why the estimate is not near normal about the truth, if that is known before the fit."""
    return _SHRUNK if penalty is not None else _EXTREME if loss.family == "linf" else None


def _by_method(problem: Problem, estimate: Estimate, method: str) -> Covariance:
    if (responses := problem.rows.responses) == 1:
        return _of_response(problem, estimate, method, 0)
    each = [_of_response(problem, estimate, method, response) for response in range(responses)]
    if withheld := [errors for errors in each if errors.root is None]:
        return withheld[0]
    roots = [errors.root for errors in each if errors.root is not None]
    width = max(root.shape[1] for root in roots)
    return Covariance(
        method,
        np.array([np.pad(root, ((0, 0), (0, width - root.shape[1]))) for root in roots]),
        min(errors.df for errors in each),
        tuple(dict.fromkeys(note for errors in each for note in errors.notes)),
        unmeasured=tuple(sorted({at for errors in each for at in errors.unmeasured})),
    )


def _of_response(problem: Problem, estimate: Estimate, method: str, response: int) -> Covariance:
    rows, factor = problem.rows, estimate.factor
    scale = estimate.scale if rows.responses == 1 else float(estimate.scale[response])
    regular = factor is not None and problem.penalty is None and not problem.constraints
    rss = estimate.objective if rows.responses == 1 else estimate.objective[response]
    if regular and factor is not None and problem.loss.family == "l2" and is_exact(factor, rss, response):
        note = _EXACT if rows.responses == 1 else f"Response {response}: {_EXACT}"
        return Covariance(method, np.zeros((rows.width, 1)), rows.totals.n - factor.rank, (note,))
    errors = _computed(problem, estimate, method, response, scale)
    if regular and factor is not None and errors.root is not None and rows.weighting.cluster is not None:
        from phifit.inference.sandwich import checked_by_design

        return checked_by_design([errors], rows, factor, response)[0]
    return errors


def _computed(problem: Problem, estimate: Estimate, method: str, response: int, scale: float) -> Covariance:
    if method == "bootstrap":
        from phifit.inference.bootstrap import bootstrap

        return bootstrap(problem, estimate, response)
    return problem.loss.covariance(problem, estimate, method, response)


def least_squares_covariance(problem: Problem, estimate: Estimate, method: str, response: int) -> Covariance:
    scale = float(estimate.scale if problem.rows.responses == 1 else estimate.scale[response])
    rows, factor = problem.rows, estimate.factor
    assert factor is not None
    if method == "classical":
        return Covariance(method, factor.whiten * scale, rows.totals.n - factor.rank)
    coef = np.atleast_2d(estimate.coef)[response]
    from phifit.inference import sandwich

    if method == "CR1":
        return sandwich.clustered_errors(rows, factor, coef, response)
    return sandwich.hc_covariance(rows, factor, coef, scale, response, method)
