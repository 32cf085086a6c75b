"""Other curves that fit about as well as an optimum: a tamer one, a distant one, or a constant."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import scipy

from phifit.arrays import Floats
from phifit.errors import SolverError
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING
from phifit.nonlinear.finishing.optimum import LARGEST_F, Reached, is_too_wide, local_optimum
from phifit.nonlinear.finishing.squares import featureless, in_form
from phifit.nonlinear.finishing.trust_region import least_squares, total
from phifit.nonlinear.judging.swings import swing
from phifit.nonlinear.judging.verdict import judged
from phifit.notes import Note, Option
from phifit.objective.problem import Loss
from phifit.rows.residuals import NORMAL_MAD
from phifit.rows.typical import tamed, typical_size

#: A rival lies at least this many half-widths of the plain confidence region away.
_APART = 3
#: The chance with which noise alone may pass for a swing.
_EVIDENT = 1e-3
#: Subsets that give starts without a swing, and those that are pursued where a descent is dear.
_SUBSETS, _PURSUED = 24, 4
#: A statistic below this is a tie.
_TIED = 1e-7


def without_swing(goal: Goal, loss: Loss, reached: Reached) -> tuple[Reached, tuple[Note, ...]]:
    """The best optimum that is tame between the rows, unless the data clearly asks for this one's swing."""
    if not (inputs := swing(goal, reached.theta)):
        return reached, ()
    place = "a pole or a wild swing near " + ", ".join(f"{name} = {x:.6g}" for name, x in inputs.items())
    tame = [] if is_too_wide(goal, loss) else _tame_optima(goal, loss, reached)
    if tame and (df := goal.n - reached.verdict.rank) > 0:
        statistics = _statistics(goal, loss, reached, [goal.values(one.theta) for one in tame])
        # A swing fits a row or two, wherever the noise is largest; so the test allows for the choice of row.
        if statistics.min() <= f_limit(df, _EVIDENT / goal.n):
            text = (
                f"A curve with {place} has a lower loss, but by no more than noise explains, so this is the "
                "best optimum without one. If that swing is real, ask for it with "
            )
            notes = (Note("swing_avoided", text, Option("constraints"), ".", inputs=inputs),)
            best = tame[statistics.argmin()]._replace(others=[one.theta for one in tame])
            return best, notes if statistics.min() > _TIED else ()
    text = (
        f"The curve has {place}, between the data's rows, so its predictions there rest on no data. If that "
        "is not meant, use a simpler equation, or set "
    )
    return reached, (Note("swing", text, Option("constraints"), ".", inputs=inputs),)


def _tame_optima(goal: Goal, loss: Loss, reached: Reached) -> list[Reached]:
    """Curves through a few rows, or through a running median, are starts of which many have no swing."""
    from phifit.nonlinear.finishing.robust import few_rows, resistant_starts

    few, found = few_rows(goal), list[Reached]()
    starts = [*reached.others, *resistant_starts(few, _SUBSETS)]
    starts += [] if loss.quadratic else [least_squares(few, theta).theta for theta in starts]
    # Starts with one loss are one start.
    scale, tame = reached.estimate.scale, (theta for theta in starts if not swing(few, theta))
    by_loss = {float(f"{total(few, loss, few.residuals(theta), scale):.4e}"): theta for theta in tame}
    for value in sorted(by_loss)[: _PURSUED if goal.size > few.size else None]:
        with suppress(SolverError):
            one = local_optimum(goal, loss, by_loss[value])
            if (one.verdict.stationary or one.verdict.undetermined.any()) and not swing(goal, one.theta):
                found.append(one)
        if len(found) == _PURSUED and not loss.quadratic:
            break
    return found


@np.errstate(over="ignore", invalid="ignore")
def rival_notes(goal: Goal, loss: Loss, reached: Reached, names: tuple[str, ...]) -> tuple[Note, ...]:
    """Another optimum that a test at 5% would not reject, and that the errors of this one do not reach."""
    if not (reached.others and (df := goal.n - reached.verdict.rank) > 0) or reached.estimate.exact:
        return ()
    theta, limit = reached.theta, f_limit(df)
    statistics = _statistics(goal, loss, reached, map(goal.values, reached.others))
    for k in statistics.argsort()[: np.count_nonzero(statistics <= limit)].tolist():
        (jacobian, residuals), other = goal.linearised(theta), in_form(goal, reached.others[k])
        variance, step = _spread(goal, residuals) ** 2 + ROUNDING * goal.y_squares / goal.n, other - theta
        if not goal.total_weight @ np.square(jacobian @ step) > _APART**2 * limit * variance:
            continue
        if not judged(goal, other, stationary=None if loss.quadratic else True).is_regular or swing(
            goal, other
        ):
            continue
        differing = np.argsort(-np.abs(step) / (np.abs(theta) + np.abs(other) + 1e-300))[:4]
        values = {names[j]: float(other[j]) for j in sorted(differing.tolist())}
        text = (
            "Another optimum fits about as well, with "
            f"{', '.join(f'{name} = {value:.4g}' for name, value in values.items())}. The errors describe "
            "this one only. If you know which is right, say so with "
        )
        return (Note("rival_optimum", text, Option("constraints"), ".", values=values),)
    return ()


def unbounded_parameters(goal: Goal, loss: Loss, reached: Reached) -> tuple[int, ...]:
    """Those that could be anything, since a curve without features fits about as well as the best."""
    y, weights, df = goal.sample.y, goal.sample.weights, goal.n - reached.verdict.rank
    if not (df > 0 and reached.estimate.objective and reached.estimate.scale != 0 and loss.additive):
        return ()
    mass, moment = (goal.size, y.sum()) if weights is None else (weights.sum(), weights @ y)
    if loss.quadratic:
        limit = reached.estimate.objective * (1 + LARGEST_F / df) + ROUNDING * goal.y_squares
        if goal.y_squares - moment**2 / mass > limit:
            return ()
    # The best constant is near one of these, under any loss.
    curve = goal.values(reached.theta)
    levels = np.array([moment / mass, np.average(curve, weights=weights), np.median(curve)])
    possible, levels = featureless(goal.program, goal.region, np.tile(reached.theta, (3, 1)), levels)
    if not any(_statistics(goal, loss, reached, levels[possible]) <= f_limit(df)):
        return ()
    open_ = ~goal.program.is_linear & ~reached.verdict.undetermined & (goal.region.lower < goal.region.upper)
    return tuple(open_.nonzero()[0].tolist())


def f_limit(df: float, chance: float = 0.05) -> float:
    """The F statistic of one parameter that noise exceeds with this chance."""
    return float(scipy.special.stdtrit(df, chance / 2)) ** 2


def _spread(goal: Goal, residuals: Floats) -> float:
    return float(np.median(np.sqrt(goal.row_weights) * np.abs(residuals))) / NORMAL_MAD


@np.errstate(over="ignore", invalid="ignore")
def _statistics(goal: Goal, loss: Loss, reached: Reached, curves: Iterable[Floats]) -> Floats:
    """How much worse other curves are, about as a likelihood ratio: in the loss of a typical residual."""
    best, scale, df = goal.values(reached.theta), reached.estimate.scale, goal.n - reached.verdict.rank
    own = goal.sample.y - best
    # Beside a wild row's loss, no difference would show.
    own = tamed(own, typical_size(own)) if loss.bounded_score else own
    least = total(goal, loss, own, scale)
    unit = least / df
    if loss.bounded_score:
        # Outliers would inflate the mean loss.
        typical = np.outer([1, -1], _spread(goal, own) * goal.n / df / np.sqrt(goal.row_weights))
        unit = float(loss.value(typical, goal.row_weights, scale or 0.0).mean())
        # A quantile's ratio counts in 1/(2·density), which for normal errors is this many spreads.
        unit *= 1 if loss.has_scale else np.sqrt(np.pi / 2)
    unit *= 1 if loss.has_scale else loss.degree / 2
    rises = np.array([total(goal, loss, own + best - one, scale) for one in curves]) - least
    return rises / max(unit, 1e-200)
