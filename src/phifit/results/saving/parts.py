"""The small records that results hold, to their saved form and back."""

from typing import Any

import numpy as np

from phifit.models.linear import LinearModel
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Solution
from phifit.objective.penalties import PENALTIES, ElasticNet, Penalty
from phifit.results.saving import schema as saved
from phifit.results.saving.schema import array_of, listed, require
from phifit.tuning.leave_one_out import Tuning
from phifit.tuning.record import Curve, Selection

#: Statistics that are reported together.
_TESTS = ("f", "f_df1", "f_df2", "f_p_value"), ("breusch_pagan", "breusch_pagan_df", "breusch_pagan_p_value")


def counted(value: Any) -> Any:
    """As `listed`, but a count stays a whole number."""
    return int(value) if isinstance(value, int | np.integer) else listed(value)


def per_output(values: saved.Vector, what: str, model: LinearModel) -> Any:
    array = array_of(values, what, len(np.atleast_2d(model.coef)))
    return array if model.coef.ndim > 1 else float(array[0])


def loaded_stats(stats: dict[str, Any], model: LinearModel) -> dict[str, Any]:
    for test in _TESTS:
        require(len({name in stats for name in test}) == 1, f"stats has only some of {', '.join(test)}")
    shape = model.coef.shape[:-1]
    return {
        name: value if isinstance(value, int) and not shape else array_of(value, name, *shape).tolist()
        for name, value in stats.items()
    }


def saved_penalty(penalty: Any) -> saved.Penalty:
    return saved.Penalty(
        penalty.name, penalty.strength, penalty.l1_ratio, penalty.standardize, penalty.factors
    )


def loaded_penalty(record: saved.Penalty) -> Penalty:
    options: dict[str, Any] = {"standardize": record.standardize, "factors": record.factors}
    if PENALTIES[record.name] is ElasticNet:
        options["l1_ratio"] = record.l1_ratio
    return PENALTIES[record.name](record.strength, **options)


def saved_errors(errors: Covariance) -> saved.Covariance:
    root = errors.root
    roots = None if root is None else listed(root if root.ndim == 3 else root[None])
    return saved.Covariance(
        errors.method, roots, listed(errors.df), bool(errors.testable), errors.notes, errors.unmeasured
    )


def loaded_errors(record: saved.Covariance, model: LinearModel) -> Covariance:
    root = None
    if record.roots is not None:
        roots = array_of(record.roots, "roots", *np.atleast_2d(model.coef).shape, None)
        root = roots if model.coef.ndim > 1 else roots[0]
    require(all(at < model.basis.width for at in record.unmeasured), "unmeasured names no coefficient")
    return Covariance(record.method, root, float(record.df), record.notes, record.testable, record.unmeasured)


def saved_solution(solution: Solution) -> saved.Solution:
    return saved.Solution(
        method=solution.method,
        iterations=int(solution.iterations),
        sweeps=int(solution.sweeps),
        gap=listed(solution.gap),
        converged=bool(solution.converged),
        unique=None if solution.unique is None else bool(solution.unique),
        history=None if solution.history is None else listed(solution.history),
    )


def loaded_solution(record: saved.Solution, width: int) -> Solution:
    return Solution(
        method=record.method,
        iterations=record.iterations,
        sweeps=record.sweeps,
        gap=float(record.gap),
        converged=record.converged,
        unique=record.unique,
        history=None if record.history is None else array_of(record.history, "history", None, width),
    )


def saved_selection(selection: Any) -> saved.Selection:
    curves = tuple(
        saved.Curve(
            x.name,
            x.kind,
            tuple(map(counted, x.values)),
            listed(x.scores),
            listed(x.errors),
            counted(x.chosen),
            x.rule,
        )
        for x in selection.curves
    )
    return saved.Selection(curves, int(selection.folds), selection.score, selection.notes)


def loaded_selection(record: saved.Selection) -> Selection:
    curves = tuple(
        Curve(
            x.name,
            x.kind,
            x.values,
            tuple(map(float, x.scores)),
            tuple(map(float, x.errors)),
            x.chosen,
            x.rule,
        )
        for x in record.curves
    )
    require(
        all(len(x.values) == len(x.scores) == len(x.errors) for x in curves),
        "a curve's lists differ in length",
    )
    return Selection(curves, record.folds, record.score, record.notes)


def saved_tuning(tuning: Any) -> saved.Tuning:
    curves = (
        tuning.bandwidths,
        tuning.bandwidth_scores,
        tuning.strengths,
        tuning.strength_scores,
        tuning.score,
    )
    return saved.Tuning(tuning.tuned, int(tuning.rows), *map(listed, curves))


def loaded_tuning(record: saved.Tuning) -> Tuning:
    bandwidths = array_of([record.bandwidths, record.bandwidth_scores], "bandwidths and scores", 2, None)
    strengths = array_of([record.strengths, record.strength_scores], "strengths and scores", 2, None)
    return Tuning(record.tuned, record.rows, *bandwidths, *strengths, float(record.score))  # type: ignore[call-arg]


def saved_ranges(ranges: saved.Ranges) -> saved.Ranges:
    return {name: (float(low), float(high)) for name, (low, high) in ranges.items()}


def loaded_ranges(ranges: saved.Ranges) -> saved.Ranges:
    require(all(low <= high for low, high in ranges.values()), "a range ends before it starts")
    return ranges
