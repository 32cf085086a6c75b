"""MM regression with the effects concentrated out. The objective and the steps are `m_estimation`'s.

No random subset is clean in each of many levels. But the difference of two rows of a level is free of its
effect, so fast-S searches a sample of those for starts. A difference is bad if either row is, so the search
is also made for a scale that resists three quarters of them (Croux, Rousseeuw and Hössjer, 1994).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phifit.absorbed.panel import Panel
from phifit.arrays import Floats
from phifit.compiled.hashing import stream, uniform
from phifit.compiled.rho import BISQUARE, S_RHO, Rho, bisquare_constant
from phifit.linalg.whitening import Whitening
from phifit.notes import Note
from phifit.objective.estimate import Estimate, Solution
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.rows.typical import typical_size
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.levels.concentrated import Concentrated, LevelFit
from phifit.solvers.levels.huber import solve_huber
from phifit.solvers.m_estimation.bisquare import DampedNewton, Minimum, State
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE, Plane
from phifit.solvers.m_estimation.levels import DOUBT, DOUBTFUL_LOSS
from phifit.solvers.m_estimation.mm import MANY_TERMS, s_estimate, searched_starts
from phifit.solvers.m_estimation.sums import Sums, inverse_root

#: The differences that are searched: so many, and by their leverage about so many for each column.
PAIRS, PAIRS_PER_TERM = 2000, 15
#: The shares of the differences that the searches resist.
RESISTED = 0.5, 0.75
#: A further start is followed if its Σρ is within this many times √rows of the best fit's.
RIVAL = 1.0
#: Starts that differ by less than this many scales on most rows are one, unless the rows are so few.
SAME_START, FEW_ROWS = 0.5, 2000
#: The levels and columns up to which fast-S is quick on the rows themselves.
FEW_COLUMNS = 40
HUBER_CORNER = 1.0
_METHOD = "fast-S on differences, then Newton with the effects eliminated"


class _Start(NamedTuple):
    coef: Floats
    effects: Floats | None = None


@dataclass(eq=False, kw_only=True)
class _ConcentratedNewton(DampedNewton):
    objective: Concentrated

    def plane(self, minimum: Minimum) -> Plane | None:
        return self.objective.plane(S_RHO, minimum.coef, minimum.scale, 4 * minimum.scale)

    def _measure(self, rho: Rho, coef: Floats, scale: float, damping: float) -> Sums:
        return self.objective.measure(rho, coef, scale, damping)[0]

    def _evaluate(self, rho: Rho, coef: Floats, scale: float) -> State:
        self.iterations += 1
        return State(coef, scale, *self.objective.measure(rho, coef, scale, 0.0))


def solve_mm(rows: Rows, efficiency: float, seed: int, objective: Concentrated) -> LevelFit:
    """The MM-estimate."""
    panel = objective.panel
    whitening = Whitening.unfactorised(panel.width)
    newton = _ConcentratedNewton(rows, whitening, objective.y_resolution, objective=objective)
    best = _least_scale(newton, _starts(rows, objective, seed))
    if isinstance(best, Plane):
        solution = Solution(_METHOD, newton.iterations, 0.0)
        return LevelFit(best.estimate(panel.n, best.off, solution, None), objective.effects)
    rho = Rho(BISQUARE, bisquare_constant(efficiency))
    final = newton.minimum(rho, best.coef, best.scale)
    solution = Solution(_METHOD, newton.iterations, max(best.gap, final.gap))
    notes = _split_notes(
        panel, objective.residuals(rho, final.coef, best.scale) * objective.roots / best.scale
    )
    return LevelFit(
        Estimate(final.coef, final.loss, best.scale, solution, None, notes=notes), objective.effects
    )


def _split_notes(panel: Panel, u: Floats) -> tuple[Note, ...]:
    counts = panel.sample.counts
    split = int(np.count_nonzero(panel.sums(counts * DOUBT.terms(u)[0]) > DOUBTFUL_LOSS * panel.sums(counts)))
    text = (
        f"In {split:,} of the {panel.sizes.size:,} levels the rows disagree, with no clear majority. Such an "
        "effect follows some of them and rejects the others; another choice may be as good."
    )
    return (Note("split_levels", text, count=split),) if split else ()


def _least_scale(newton: _ConcentratedNewton, starts: list[_Start]) -> Minimum | Plane:
    """The S-estimate. Its effects are left in the objective."""
    objective, panel, sample = newton.objective, newton.objective.panel, newton.objective.panel.sample
    target, best, effects = (panel.n - panel.rank) / 2, None, objective.effects
    for coef, own in starts:
        residuals = sample.y - sample.matrix.times(coef)
        objective.effects = panel.quantiles(residuals, sample.counts, 0.5) if own is None else own
        if best is not None and not _is_rival(objective, best, coef, target):
            continue
        guess = 1.5 * typical_size((residuals - panel.spread(objective.effects)) * objective.roots)
        if isinstance(found := s_estimate(newton, [], target, coef, max(guess, LEAST_SCALE)), Plane):
            return found
        if best is None or found.scale < best.scale * (1 - 1e-9):
            best, effects = found, objective.effects
    assert best is not None
    objective.effects = effects
    return best


def _is_rival(objective: Concentrated, best: Minimum, coef: Floats, target: float) -> bool:
    panel, sample = objective.panel, objective.panel.sample
    apart = np.abs(sample.matrix.times(coef - best.coef)) * objective.roots > SAME_START * best.scale
    if sample.size > FEW_ROWS and not apart.mean() > 0.01:
        return False
    loss = objective.measure(S_RHO, coef, best.scale, 0.0)[0].sum_rho
    return loss < target + RIVAL * panel.n / sample.size**0.5


def _starts(rows: Rows, objective: Concentrated, seed: int) -> list[_Start]:
    """Few rows have many minima, so where the levels are few enough to be columns they are searched so."""
    panel, sample, starts = objective.panel, objective.panel.sample, list[_Start]()
    if panel.further and panel.width > MANY_TERMS:
        # No subset of so many columns is clean, so the further effects start from a Huber fit.
        own = solve_huber(rows, HUBER_CORNER, "joint", objective).estimate.coef
        held = np.r_[np.zeros(panel.slopes), own[panel.slopes :]]
        rest = sample._replace(
            matrix=replace(sample.matrix, sparse=None), y=sample.y - sample.matrix.times(held)
        )
        found = _starts(rows, replace(objective, panel=Panel(rest, panel.starts)), seed)
        return [_Start(np.r_[one.coef, own[panel.slopes :]], one.effects) for one in found]
    if panel.rank <= FEW_COLUMNS and sample.size <= FEW_ROWS:
        whole = np.hstack([sample.phi, panel.indicators(np.ones(sample.size)).T.toarray()])
        fits = _searched(Sample.of(whole, sample.y, sample.weights, sample.counts), seed, RESISTED[:1])
        starts = [_Start(*np.split(coef, [panel.width])) for coef in fits]
    if panel.width and (pairs := _differences(panel, seed)).size:
        starts += map(_Start, _searched(pairs, seed, RESISTED))
    return starts or [_Start(np.zeros(panel.width))]


def _searched(sample: Sample, seed: int, shares: Sequence[float]) -> list[Floats]:
    rows = Rows.of(sample)
    if not (factor := factorise(rows)).rank or (spare := rows.totals.n - factor.rank) <= 0:
        return [factor.coef[0]]
    return [
        coef for share in shares for coef, _ in searched_starts(rows, seed, factor, share * spare, None)[0]
    ]


def _differences(panel: Panel, seed: int) -> Sample:
    """Of some rows from another of their level. Few rows each get several partners."""
    sample, sizes = panel.sample, panel.spread(panel.sizes)
    dense, sparse = sample.matrix.dense, sample.matrix.sparse
    root = inverse_root(dense @ dense.T, steadied=True)
    leverage = np.zeros(sample.size) if root is None else np.square(root.T @ dense).sum(axis=0)
    if sparse is not None:
        leverage += sparse @ (1 / sparse.sum(axis=0).clip(1))
    chances = np.maximum(PAIRS / sample.size, PAIRS_PER_TERM * leverage)
    draws = uniform(np.arange(sample.size), stream(seed, "level pairs"))
    repeats = np.minimum(chances + draws, sizes - 1).astype(np.int64)
    one = np.repeat(np.arange(sample.size), repeats)
    first = panel.spread(panel.starts[:-1])[one]
    turn = np.arange(one.size) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    ahead = uniform(one, stream(seed, "level partners")) * (sizes[one] - 1)
    other = first + (one - first + 1 + (ahead.astype(np.int64) + turn) % (sizes[one] - 1)) % sizes[one]
    left, right = sample.take(one), sample.take(other)
    weights = 2 / (1 / left.weights + 1 / right.weights)
    counts = np.sqrt(left.counts * right.counts)
    return Sample.of(
        left.phi - right.phi, left.y - right.y, weights, counts * (one.size / (counts.sum() or 1))
    )
