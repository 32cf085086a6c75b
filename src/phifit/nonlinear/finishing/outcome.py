"""What the user must know of an optimum: what it leaves open, and whether other curves fit about as well."""

import numpy as np

from phifit.arrays import Floats
from phifit.errors import SolverError, quoted
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.finishing.far_inputs import check_overflow
from phifit.nonlinear.finishing.optimum import Reached
from phifit.nonlinear.finishing.rivals import rival_notes
from phifit.nonlinear.judging.verdict import Verdict, runs_off
from phifit.notes import Note, Option
from phifit.objective.problem import Loss

#: A gain of this share of the loss is the rounding of an ill-conditioned step.
_UNRESOLVED = 1e-7


def outcome_notes(goal: Goal, loss: Loss, reached: Reached, names: tuple[str, ...]) -> tuple[Note, ...]:
    """A point that is no optimum, and leaves nothing open, is an error."""
    theta, verdict = reached.theta, reached.verdict
    if not verdict.stationary:
        check_overflow(goal, theta, running=bool(verdict.undetermined.any()))
    if verdict.undetermined.any():
        open_names = tuple(names[j] for j in np.flatnonzero(verdict.undetermined))
        return (undetermined_note(open_names, runs_off(goal, theta, verdict.undetermined)),)
    if verdict.edge or (not verdict.stationary and verdict.gap > _UNRESOLVED):
        return _stalled(goal, theta, verdict, names)
    return rival_notes(goal, loss, reached, names)


def unbounded_note(names: tuple[str, ...]) -> Note:
    text = f"The curve fits little better than a constant, so the data sets no limit on {quoted(names)}."
    return Note("featureless", text, terms=names)


def _stalled(goal: Goal, theta: Floats, verdict: Verdict, names: tuple[str, ...]) -> tuple[Note, ...]:
    """No step gains, though the slope is not 0: that is a corner of the curve, or the edge of its domain."""
    if edge := [names[j] for j in verdict.edge]:
        text = f"The optimum is on the edge of the equation's domain, so {quoted(edge)} has no error."
        return (Note("domain_edge", text, terms=tuple(edge)),)
    if goal.program.is_cornered:
        return ()
    raise SolverError(
        "not_optimal",
        f"The search ended short of an optimum: a step promises {verdict.gap:.0e} of the loss, but none "
        "gains it. Write the equation with fewer parameters, or give a ",
        Option("start", text="start"),
        ".",
    )


def undetermined_note(names: tuple[str, ...], running: bool) -> Note:
    they = "it is" if len(names) == 1 else "they are"
    if running:
        text = (
            f"There is no finite optimum: the fit keeps improving as {quoted(names)} "
            f"{'runs' if len(names) == 1 else 'run'} off to a limit, so {they} NaN. The curve holds "
            "within the data only. Use a simpler equation or a wider range of data, or set "
        )
        return Note("no_finite_optimum", text, Option("constraints"), ".", terms=names)
    verb = "determine" if len(names) == 1 else "separate"
    text = f"The data cannot {verb} {quoted(names)}: other values fit as well, so {they} NaN. "
    return Note(
        "inseparable", text, "Remove a parameter, or fix one with ", Option("constraints"), ".", terms=names
    )
