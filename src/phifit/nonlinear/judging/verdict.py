"""Whether a point is a true optimum, and if it is not, which parameters the data leaves open.

At a true one the Jacobian has full rank and the residuals are orthogonal to it, which is Bates and Watts's
(1981) relative offset. On the way to an optimum at infinity that never comes about: columns fade or grow
parallel, but their span keeps its share of the residuals. The parameters that then have an error far beyond
their own size are the ones that run off.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Mask
from phifit.nonlinear.evaluating.descent import normal_equations
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.program import ROUNDING, Program
from phifit.nonlinear.judging.symmetries import Probe

#: The share of the residual sum of squares that a Gauss-Newton step may still promise.
STATIONARY = 1e-10
#: The variance inflation up to which a Gram matrix can judge, and from which its root finds no rank.
CLEAR, SINGULAR = 1e8, 1e20
#: Where parameters are open, weaker directions than this are left out, so that the errors are the limit's.
WEAK = 1e-6
#: The share of a typical residual up to which the curve's rounding leaves its loss resolved.
_RESOLVED = 1e-6
#: Away from an optimum, a parameter is open if its error is this many times its size.
_OPEN = 20.0
#: Where rounding stops the way to a limit, an error of this share is enough.
_LOOSE = 0.01
#: A linear one must also share its column with others, since it may just be near 0.
_SHARED = 1e3
#: Terms this many times the size of their sum are on their way to infinity.
_CANCELLING = 1e3
#: A parameter whose whole size moves the curve by less than this share of a residual may have ceased to act.
_FAINT = 1e-4
#: Rows × parameters up to which a doubtful Jacobian is decomposed itself.
DENSE_CELLS = 20_000_000


class Verdict(NamedTuple):
    """`gap` is the share of the loss that a step still promises, and `rank` counts the directions fitted.

    A clear case has its `gram`. Any other has a `root`: root·rootᵀ inverts JᵀWJ in those directions.
    """

    undetermined: Mask
    gap: float
    stationary: bool
    rank: int
    gram: Floats | None = None
    root: Floats | None = None
    #: The parameters that are stopped by the edge of the equation's domain.
    edge: tuple[int, ...] = ()

    @property
    def is_regular(self) -> bool:
        return self.stationary and not self.undetermined.any()


def clear_optima(
    thetas: Floats, grams: Floats, y_squares: Floats | float, held: Mask | None
) -> tuple[Mask, Floats]:
    """Which points are optima beyond doubt, from their [J | r]ᵀW[J | r]; and their gaps. `held` ones stay."""
    size = thetas.shape[-1]
    with np.errstate(all="ignore"):
        norms = np.sqrt(grams.diagonal(0, -2, -1)[..., :size])
        units = 1 / norms if held is None else np.where(held, 0.0, 1 / norms)
        gradients, rss = grams[..., size, :size] * units, grams[..., size, size]
        squares = grams[..., :size, :size] * units[..., None] * units[..., None, :]
        # The lift keeps a singular matrix invertible, and shows in its inverse.
        squares.reshape(-1, size * size)[:, :: size + 1] = 1 + 64 * EPS * size
        inverses = np.linalg.inv(squares)
        gains = np.einsum("...i,...ij,...j", gradients, inverses, gradients)
        parts = np.square(thetas * norms)
        noise = ROUNDING**2 * (y_squares + parts.sum(axis=-1))
        faded = parts < CLEAR * noise[..., None]
        doubts = ~(np.abs(inverses.diagonal(0, -2, -1)) < CLEAR) | (faded if held is None else faded & ~held)
        return ~doubts.any(axis=-1) & (gains <= STATIONARY * rss + noise), gains / (rss + noise / STATIONARY)


def judged(goal: Goal, theta: Floats, gram: Floats | None = None, stationary: bool | None = None) -> Verdict:
    """The verdict on least squares at θ. Another loss says itself whether θ is `stationary`."""
    region, size = goal.region, theta.size
    if stationary is None or goal.size * size > DENSE_CELLS:
        gram = normal_equations(goal.program, goal.sample, theta, goal.threads) if gram is None else gram
    if stationary is None and not (region.limits.size and region.binding(theta).any()):
        assert gram is not None
        held = None if region.is_free else region.held(theta)
        clear, gap = clear_optima(theta, gram, goal.y_squares, held)
        if clear:
            rank = size if held is None else size - int(held.sum())
            return Verdict(np.zeros(size, bool), float(gap), True, rank, gram)
    with np.errstate(all="ignore"):
        return _examined(goal, theta, gram, stationary)


def _examined(goal: Goal, theta: Floats, gram: Floats | None, stationary: bool | None) -> Verdict:
    region, size, weights = goal.region, theta.size, goal.total_weight
    if goal.size * size <= DENSE_CELLS:
        jacobian, residuals = goal.linearised(theta)
        root = np.column_stack([jacobian, residuals]) * np.sqrt(weights)[:, None]
        # A slope that is infinite, as at the foot of a root, is the mark of the domain's edge.
        root, singular = np.asarray(np.linalg.qr(np.where(np.isfinite(root), root, 0.0), "r")), SINGULAR
        typical = float(np.median(np.square(residuals) * goal.row_weights)) * goal.n
    else:
        assert gram is not None
        scales = np.sqrt(gram.diagonal()).clip(1e-300)
        values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
        root, singular, typical = (vectors * np.sqrt(values.clip(0))).T * scales, 1e13, gram[-1, -1]
    norms, rss = np.hypot.reduce(root[:, :size], axis=0, initial=0.0), float(root[:, size] @ root[:, size])
    noise = ROUNDING**2 * (goal.y_squares + np.square(theta * norms).sum())
    spread = np.sqrt(((rss if stationary is None else typical) + noise) / goal.n)
    held, units = region.held(theta), np.where(norms > 0, norms, 1.0)
    dead = ~held & saturated(goal, theta, norms, max(spread, np.sqrt(noise) / _FAINT**2), weights)
    free = region.directions(held, region.binding(theta), units)
    columns = np.vstack([root[:, :size] / units @ free, np.zeros((max(size - len(root), 0), free.shape[1]))])
    left, values, turn = np.linalg.svd(columns, full_matrices=False)
    seen = values > singular**-0.5
    gain = float(np.square(root[:, size] @ left[: len(root), seen]).sum())
    stationary = gain <= STATIONARY * rss + noise if stationary is None else stationary
    gap = gain / (rss + noise / STATIONARY) if gain else 0.0
    whiten = free @ turn[seen].T / values[seen] / units[:, None]
    verdict = Verdict(dead, gap, bool(stationary), whiten.shape[1], None, whiten)
    if stationary and seen.all() and not dead.any():
        return verdict
    inflation = np.square(free @ turn.T) @ np.maximum(values, singular**-0.5) ** -2
    shared, errors = inflation > np.sqrt(singular), np.sqrt(inflation) / (np.abs(theta) * norms)
    # A close fit has small errors even on its way to a limit, so those of what surely runs off set a bar too.
    vague = errors > min(_OPEN / spread, errors[shared].min(initial=np.inf) / _OPEN)
    vague &= (inflation > _SHARED) | ~goal.program.is_linear
    undetermined = dead | vague | shared
    if seen.all() and not (undetermined & goal.program.is_linear).any():
        edge = _at_edge(goal, theta, undetermined if undetermined.any() else ~held)
        if edge.any() and edge[undetermined].all():
            return verdict._replace(
                undetermined=np.zeros(size, bool), stationary=False, edge=tuple(edge.nonzero()[0].tolist())
            )
    if not (stationary or undetermined.any() or goal.program.is_cornered) and (
        goal.sample.wary or not is_resolved(goal, theta)
    ):
        undetermined = errors >= min(_LOOSE / spread, errors.max())
    strong = whiten[:, values[seen] > (WEAK if undetermined.any() else 0)]
    return verdict._replace(undetermined=undetermined, rank=strong.shape[1], root=strong)


def is_resolved(goal: Goal, theta: Floats) -> bool:
    """Whether the residuals are known beyond the rounding of the curve.

    On the way to a limit the arithmetic loses its digits, as (1 + x/n)**n does for a large n. That noise is
    as good as another parameter, and takes the loss below its true infimum.
    """
    lost = goal.program.rounding(theta, goal.sample.columns, goal.sample.codes)
    roots = np.sqrt(goal.row_weights)
    return bool(np.mean(roots * lost) <= _RESOLVED * np.median(roots * np.abs(goal.residuals(theta))))


def _at_edge(goal: Goal, theta: Floats, among: Mask) -> Mask:
    """The parameters of which a step too short to matter takes some row out of the equation's domain."""
    linear, found = goal.program.is_linear, np.zeros(theta.size, bool)
    jacobian, residuals = goal.linearised(theta)
    with np.errstate(all="ignore"):
        slopes = np.abs(np.where(np.isfinite(jacobian), jacobian, 0.0)).max(axis=0)
        steps = np.maximum(_FAINT * np.abs(residuals).mean() / slopes, _FAINT**2 * np.abs(theta))
        # A parameter that the curve has ceased to feel needs a long step, which says nothing of an edge.
        reach = max((np.ptp(x) for x in goal.sample.columns.values()), default=0.0)
        short = steps < _FAINT * np.maximum(np.abs(theta), reach)
        for j in np.flatnonzero(~linear & short & among).tolist():
            step = steps[j] * (np.arange(theta.size) == j)
            found[j] = not np.isfinite(goal.values(theta + step) + goal.values(theta - step)).all()
    return found


def saturated(goal: Goal, theta: Floats, norms: Floats, unit: float, weights: Floats) -> Mask:
    """The parameters that the curve has ceased to feel. `norms` are their columns', under `weights`.

    One that is merely near 0 differs in that a step which should move the curve a little does so.
    """
    found, wanted = norms == 0, _FAINT * unit
    suspects = np.flatnonzero(~found & ~goal.program.is_linear & (np.abs(theta) * norms < wanted))
    values = goal.values(theta) if suspects.size else 0.0
    for j in suspects.tolist():
        with np.errstate(all="ignore"):
            moved = theta.copy()
            moved[j] += np.copysign(wanted / norms[j], theta[j])
            found[j] = not 0.8 < np.sqrt(weights @ np.square(goal.values(moved) - values)) / wanted < 1.25
    return found


def runs_off(goal: Goal, theta: Floats, undetermined: Mask) -> bool:
    """Whether the open parameters are on their way to a limit, and not free to trade with one another."""
    program, sample = goal.program, goal.sample
    inputs = [*sample.columns.values(), *sample.codes.values()]
    enough = any(np.unique(values[:1000]).size >= theta.size for values in inputs)
    if not enough and len(np.unique(np.column_stack(inputs), axis=0)) < goal.region.freedom():
        return False
    if not (undetermined & ~_redundant(program)[0]).any():
        return False
    curve, slopes = program.evaluate(theta, sample.columns, sample.codes)
    reach, misfit = np.abs(sample.y).max(), np.abs(sample.y - curve).max()
    slots = [program.slots[j] for j in program.linear]
    values = [theta[slot.places(sample.codes)] for slot in slots]
    terms = np.array([np.abs(slopes[j] * one).max() for j, one in zip(program.linear, values, strict=True)])
    if (terms > _CANCELLING * reach).any():
        return True
    # Terms that have merged, or one that a bound or an exact fit removes, leave a ridge of finite optima.
    units = slopes[list(program.linear)]
    units = units / np.hypot.reduce(units, axis=1, keepdims=True, initial=0.0).clip(1e-300)
    merged = np.triu(np.abs(units @ units.T) > 1 - 1 / CLEAR, 1).any()
    removed = not (terms.all() or slopes.any(axis=1).all() or undetermined[program.is_linear].any())
    return not (merged or removed or misfit <= ROUNDING * _CANCELLING * reach)


@lru_cache(maxsize=256)
def _redundant(program: Program) -> tuple[Mask, int]:
    """The parameters that no data could separate, as `a` and `b` in a*b*x; and how many are spare."""
    probe = Probe(program)
    slopes = np.nan_to_num(probe.program.evaluate(probe.theta, probe.columns)[1], posinf=0.0, neginf=0.0)
    left, values, _ = np.linalg.svd(slopes / np.abs(slopes).max(axis=1, keepdims=True).clip(1e-300))
    null = left[:, values < ROUNDING * values[0]]
    return (np.square(null).sum(axis=1) > 1 / CLEAR)[program.slot_of], null.shape[1]


def freedom(goal: Goal) -> int:
    """How many parameters there are to fit."""
    return min(goal.region.freedom(), goal.program.size - _redundant(goal.program)[1])
