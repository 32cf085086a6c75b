"""Standard errors of quantile fits (Koenker, 2005, §3.4).

The covariance is τ(1 − τ)·H⁻¹·J·H⁻¹, with J = Σ w²·φφᵀ and H = Σ w·f·φφᵀ, where f is the density of a
row's y at its quantile. The methods differ in how they estimate f:

- "nid": from the distance between the fits at τ − h and τ + h (Hendricks and Koenker, 1992);
- "ker": from a normal kernel on the residuals (Powell, 1991);
- "iid": one density for all rows, from the slope of the smallest residuals against their rank.

h is Hall and Sheather's (1988) bandwidth. As in R, "ker" and "iid" look at weight × residual.

"auto" is "nid" with a guard. Where the two fits nearly meet by chance, a few rows get a huge density,
and the errors come out far too small. So no distance is taken to be less than its own uncertainty.
`quantile_nearness` guards against a spread that is not linear; `quantile_window` serves very many rows.
Where there is no density to measure, or too few rows to measure it by, "auto" is the bootstrap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, exp, pi, sqrt
from statistics import NormalDist

import numpy as np

from phifit.arrays import Floats
from phifit.inference.errors.quantile_density import Density, Distances, Zero, kernel_density, shared_density
from phifit.inference.errors.quantile_nearness import Nid, checked_breads
from phifit.inference.errors.quantile_window import window_breads
from phifit.inference.errors.sandwich import SINGULAR, Sandwich, are_dependent, bread_of, with_df_at_most
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import Whitening, leverage_ceiling, scaled, square_root
from phifit.notes import Note, Option
from phifit.objective.covariance import BOOTSTRAP, Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.least_squares.plain import factorise
from phifit.solvers.quantile.solve import solve_levels, tie_width

#: Rows that "auto" needs beyond the quantile: in all, per coefficient, and per squared normal score of
#: the level. With fewer, simulated 95% intervals cover less than about 93%.
FEWEST_BEYOND, FEWEST_PER_TERM, FEWEST_PER_SCORE = 5, 2, 6
#: With fewer rows beyond the quantile than this, the data holds no bound on it, and nor does the bootstrap.
FEWEST_TO_BOOTSTRAP = 0.999
#: The least distance, in its own standard errors, and how often those are worked out anew. Set by simulation.
GUARD, GUARD_PASSES = 1.75, 2
#: Rows between the two fits, per coefficient, from which the guard seldom raises a distance.
CLEAR_ROWS = 30
#: A row with these shares of the squared weights and of the weights holds the fit at its own y.
ALONE, HOLDING = 0.9, 0.15
#: The methods whose density is the guarded one.
GUARDED = "auto", "CR2", "HAC"
#: Values in the matrices of the levels that share one sweep.
SWEPT_CELLS = 1 << 21

_PINNED = Note(
    "heavy_rows",
    "a few rows so outweigh the others that the fit passes through them whatever their values, and their "
    "spread cannot be measured. Use weights that differ less, or a constraint to hold the fit at a point",
)
_NO_DENSITY = Note(
    "no_density",
    "the density of y at the quantile cannot be measured for every term: there are ties, or too few rows. ",
    BOOTSTRAP,
    " may still work",
)


@dataclass(frozen=True)
class _Level:
    """A fit at `tau`, and the rows that it passes through: as often as they count, and once each."""

    tau: float
    zero: Zero
    tied: float
    tied_rows: int


def level_errors(
    rows: Rows,
    levels: Sequence[float],
    estimates: Sequence[Estimate],
    method: str,
    seed: int,
    by_cluster: bool = False,
) -> list[Covariance]:
    """The covariance at each level, with the fits and sweeps that they need shared."""
    factor = estimates[0].factor
    assert factor is not None
    zeros = [Zero(one.coef, tie_width(rows, factor, one.coef)) for one in estimates]
    sandwich = Sandwich.of(rows, factor)._replace(by_cluster=by_cluster)
    whitening = sandwich.whitening
    usual = rows.totals.total_weight / rows.totals.n
    ties, squares = rows.sweep(partial(_ties_and_squares, zeros, whitening, usual))
    spread = np.eye(factor.rank) if squares is None else square_root(whitening.finish(squares)) * sqrt(usual)
    if squares is not None and _is_pinned(rows, usual, spread):
        return [withheld("nid" if method == "auto" else method, _PINNED)] * len(levels)
    levelled, errors, wanted = _LevelErrors(rows, sandwich, spread, method), {}, []
    each = [
        _Level(tau, zero, tied, int(tied_rows))
        for tau, zero, (tied, tied_rows) in zip(levels, zeros, ties.tolist(), strict=True)
    ]
    for level in each:
        if reason := levelled.why_none(level):
            errors[level.tau] = levelled.withheld(reason)
        else:
            wanted.append(level)
    if method == "auto" and not are_dependent(rows, method):
        errors |= levelled.by_window(wanted)
        wanted = [level for level in wanted if level.tau not in errors]
    if wanted and factor.rank < factor.kept.sum():
        # Constraints need not hold at the neighbouring levels, and the density is the data's own.
        factor = factorise(rows)
    densities = _densities(rows, factor, method, wanted, seed) if wanted else []
    batch = max(1, SWEPT_CELLS // rows.width**2)
    for first in range(0, len(wanted), batch):
        errors |= levelled.errors(wanted[first : first + batch], densities[first : first + batch])
    lacking = [level for level in each if errors[level.tau].root is None]
    if lacking and method == "auto" and rows.weighting.second_cluster is None:
        errors |= _bootstrapped(rows, estimates[0], lacking, seed)
    return [errors[tau] for tau in levels]


def _bootstrapped(rows: Rows, estimate: Estimate, levels: list[_Level], seed: int) -> dict[float, Covariance]:
    """The bootstrap's errors at those of the levels where it is quick and covers."""
    from phifit.inference.errors.quantile_bootstrap import QuantileBootstrap

    totals, factor = rows.totals, estimate.factor
    assert factor is not None
    # Where most of the spare rows lie on the fit, replicates show only how far the outliers are.
    levels = [
        one
        for one in levels
        if 2 * one.tied_rows <= totals.size + factor.rank
        and totals.n * min(one.tau, 1 - one.tau) >= FEWEST_TO_BOOTSTRAP
    ]
    if not (levels and 0 < factor.rank < totals.n and QuantileBootstrap.is_quick(rows, factor.rank)):
        return {}
    bootstrap = QuantileBootstrap(rows, factor, seed)
    return {one.tau: errors for one in levels if (errors := bootstrap.covariance(one.tau, one.zero))}


def _is_pinned(rows: Rows, usual: float, spread: Floats) -> bool:
    """Whether the fit passes through a few heavy rows whatever their y, or rounding hides the rest."""
    n, lengths = rows.totals.n, np.hypot.reduce(spread, axis=0, initial=0.0)
    squares, largest = rows.sweep(partial(_weight_sizes, usual))
    effective, heaviest = n * n / squares, max(largest)
    alone = heaviest**2 > ALONE * squares and heaviest > HOLDING * n
    few = effective < min(lengths.size + 1, n / 4)
    return bool(alone or few or (lengths**2 < SINGULAR * lengths.max(initial=0.0) ** 2).any())


def _weight_sizes(usual: float, block: Block) -> tuple[float, list[float]]:
    assert block.weights is not None
    weights = block.weights / usual
    return float(scaled(weights, block.counts) @ weights), [float(weights.max(initial=0.0))]


def bandwidth(tau: float, n: float) -> float:
    """Hall and Sheather's half-width, in levels, for 95% intervals."""
    z, critical = map(NormalDist().inv_cdf, (tau, 0.975))
    return float((1.5 * critical**2 * exp(-z * z) / (2 * pi) / (2 * z * z + 1) / n) ** (1 / 3))


def _window(tau: float, n: float) -> float:
    """The bandwidth, halved until τ ± h are levels."""
    half = bandwidth(tau, n)
    while not 0 < tau - half <= tau + half < 1:
        half /= 2
    return half


def _densities(
    rows: Rows, factor: GramFactorisation, method: str, levels: list[_Level], seed: int
) -> Sequence[Density]:
    """For each level, the function that gives a block's weight · density."""
    n, rank = rows.totals.n, factor.rank
    if method == "iid":
        counts = [max(rank + 1, ceil(n * bandwidth(level.tau, n))) for level in levels]
        return [shared_density(rows, rank, k, at.zero, at.tied) for at, k in zip(levels, counts, strict=True)]
    pairs = [(level, _window(level.tau, n)) for level in levels]
    if method == "ker":
        return [kernel_density(rows, level.tau, half, level.zero) for level, half in pairs]
    around = [level.tau + sign * half for level, half in pairs for sign in (-1, 1)]
    known = {level.tau: level.zero.coef for level in levels}
    fits, densities = solve_levels(rows, factor, around, seed, known, check_unique=False), []
    for (level, half), low, high in zip(pairs, fits[::2], fits[1::2], strict=True):
        rise = high.coef - low.coef
        typical = sqrt(max(float(rise @ factor.gram[:-1, :-1] @ rise), 0.0) / rows.totals.total_weight)
        guarded = method in GUARDED and typical > level.zero.width
        densities.append(Distances(rise, 2 * half, level.zero.width, typical if guarded else np.inf))
    return densities


@dataclass(frozen=True)
class _LevelErrors:
    """`spread` is a root of J, in whitened coordinates."""

    rows: Rows
    sandwich: Sandwich
    spread: Floats
    method: str

    def withheld(self, reason: str) -> Covariance:
        return withheld("nid" if self.method == "auto" else self.method, reason)

    def why_none(self, level: _Level) -> str | None:
        """Why the level can have no errors, if that is plain before the density is estimated."""
        tau, n, rank = level.tau, self.rows.totals.n, self.sandwich.rank
        if n <= rank or level.tied_rows == self.rows.totals.size:
            return "the fit passes through every row"
        surplus = level.tied * (1 - rank / level.tied_rows) if level.tied_rows > 2 * rank else 0.0
        if surplus > min(2 * bandwidth(tau, n), 0.5) * n:
            return (
                f"{level.tied / n:.1%} of the rows lie exactly on the fit. With such ties y has no "
                "density at the quantile, and small changes of the data do not move the fit at all"
            )
        fewest = max(FEWEST_BEYOND, FEWEST_PER_TERM * rank, FEWEST_PER_SCORE * NormalDist().inv_cdf(tau) ** 2)
        if self.method == "auto" and n * min(tau, 1 - tau) < fewest:
            return Note(
                "few_beyond",
                "too few rows lie beyond the quantile for intervals that cover as they should. Use more "
                "rows, fewer terms or a level nearer 0.5; ",
                Option("se", "nid"),
                " gives errors all the same",
            )
        return None

    def by_window(self, levels: list[_Level]) -> dict[float, Covariance]:
        """The covariance at those levels where the rows nearest the fit measure the density well enough."""
        windows = [(level.zero, 2 * _window(level.tau, self.rows.totals.n)) for level in levels]
        return {
            level.tau: self._covariance(level, bread, None, "window")
            for level, bread in zip(levels, window_breads(self.sandwich, windows), strict=True)
            if bread is not None
        }

    def errors(self, levels: list[_Level], densities: Sequence[Density]) -> dict[float, Covariance]:
        """The covariance at each level."""
        used, (breads, unsettled) = list(densities), self._unguarded(densities)
        for _ in range(GUARD_PASSES if self.method in GUARDED else 0):
            # The difference of the two fits has the covariance 2h·H⁻¹·J·H⁻¹.
            floored = {
                k: replace(one, floor=GUARD * sqrt(one.levels) * self.sandwich.root(bread, self.spread))
                for k, one in unsettled.items()
                if (bread := breads[k]) is not None
            }
            unsettled = {}
            for k, new in zip(floored, self.sandwich.breads(list(floored.values())), strict=True):
                if new is not None and (new != breads[k]).any():
                    breads[k], unsettled[k], used[k] = new, floored[k], floored[k]
        guarded = [one is not plain for one, plain in zip(used, densities, strict=True)]
        nids = {
            k: Nid(levels[k].zero, one, bread)
            for k, (one, bread) in enumerate(zip(used, breads, strict=True))
            if isinstance(one, Distances) and one.typical < np.inf and bread is not None
        }
        for k, new in zip(nids, checked_breads(self.sandwich, [*nids.values()]) if nids else (), strict=True):
            guarded[k], breads[k] = guarded[k] or new is not breads[k], new
        names = ("nid", "guarded nid") if self.method == "auto" else (self.method, self.method)
        return {
            level.tau: self._covariance(level, breads[k], used[k], names[guarded[k]])
            for k, level in enumerate(levels)
        }

    def _unguarded(self, densities: Sequence[Density]) -> tuple[list[Floats | None], dict[int, Distances]]:
        """The breads, and the densities that the guard may change.

        A row's floor is at most the floor's norm times the root of its leverage. With many rows, that shows
        in the same sweep that no distance is raised.
        """
        apart = {k: one for k, one in enumerate(densities) if isinstance(one, Distances)}
        between = self.rows.totals.size * min((one.levels for one in apart.values()), default=0.0)
        if self.method not in GUARDED or between <= CLEAR_ROWS * self.sandwich.rank:
            return self.sandwich.breads(densities), apart
        whitening = self.sandwich.whitening
        ceiling = leverage_ceiling(whitening.whiten, self.rows.totals.size)
        totals, margins = self.rows.sweep(partial(_sums_and_margins, whitening, ceiling, [*apart.values()]))
        breads, least = [bread_of(whitening.finish(total)) for total in totals], np.min(margins, axis=0)
        return breads, {
            k: one
            for k, one in apart.items()
            if (bread := breads[k]) is not None
            and not GUARD * sqrt(one.levels) * np.linalg.norm(bread @ self.spread, 2) < least[k]
        }

    def _covariance(
        self, level: _Level, bread: Floats | None, density: Density | None, name: str
    ) -> Covariance:
        if bread is None:
            return self.withheld(_NO_DENSITY)
        tau, n = level.tau, self.rows.totals.n
        if not are_dependent(self.rows, self.method):
            root = self.sandwich.root(bread, self.spread) * sqrt(tau * (1 - tau))
            errors = Covariance(name, root, n - self.sandwich.rank)
        else:
            # Parente and Santos Silva, 2016.
            errors = self.sandwich.dependent(name, bread, partial(level.zero.scores, tau), density)
        # The density rests on the rows between the two fits, and intervals should allow for so few.
        return with_df_at_most(errors, 2 * _window(tau, n) * n) if self.method in GUARDED else errors


def _ties_and_squares(
    zeros: list[Zero], whitening: Whitening, usual: float, block: Block
) -> tuple[Floats, Floats | None]:
    """The rows on each fit; and J, unless it is the Gram matrix, over a `usual` weight to stay in range."""
    ties = np.empty((len(zeros), 2))
    for k, zero in enumerate(zeros):
        tied = np.abs(block.residuals(zero.coef)) <= zero.width
        count = np.count_nonzero(tied)
        ties[k] = count if block.counts is None else block.counts @ tied, count
    if block.weights is None:
        return ties, None
    return ties, whitening.gram(block, scaled(block.weights / usual * block.weights, block.counts))


def _sums_and_margins(
    whitening: Whitening, ceiling: Floats | None, densities: list[Distances], block: Block
) -> tuple[Floats, list[list[float]]]:
    """H for each density, and the least of a row's distance over the root of its leverage or its ceiling."""
    if ceiling is None or block.sparse is not None:
        first, lengths = block.fitted(densities[0].rise), block.squared_norms(whitening.whiten)
    else:
        first, lengths = block.times_and_squares(densities[0].rise, 0.0, ceiling)
    totals, margins = [], []
    np.sqrt(np.add(lengths, np.finfo(float).tiny, out=lengths), out=lengths)
    for k, density in enumerate(densities):
        distances = block.fitted(density.rise) if k else first
        margins.append(float((distances / lengths).min(initial=np.inf)))
        totals.append(whitening.gram(block, scaled(density.given(distances, block), block.counts)))
    return np.array(totals), [margins]
