"""The search for the S-estimate, on a sample held in memory: fast-S (Salibián-Barrera and Yohai, 2006).

Exact fits to many random subsets are each improved by a step or two on a small group of rows. Fewer
and fewer of the best then go on, for longer, on the whole sample.

Few distinct rows for each coefficient make many local minima. Every subset is then tried if that is cheap,
and the best fits are moved through the rows that they reject, spliced with each other and drawn again from
their own rows, until that finds no better one.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from math import comb, sqrt

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.compiled.fast_s import fit_subsets, reweight
from phifit.compiled.hashing import stream, uniform
from phifit.compiled.rho import BREAKDOWN_CONSTANT
from phifit.interrupts import checkpoint
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import scaled
from phifit.rows.block import Block
from phifit.rows.residuals import row_counts
from phifit.rows.rows import Rows
from phifit.rows.sample import Sample
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.m_estimation.exact_fit import LEAST_SCALE

#: The sample has this many rows, or this many for each coefficient.
SAMPLE_ROWS, SAMPLE_ROWS_PER_TERM = 2000, 25
#: A row is drawn with at least this multiple of its leverage, which gives each level about as many rows.
LEVEL_ROWS = 10.0
#: The rows of a group, likewise, and the most groups.
GROUP_ROWS, GROUP_ROWS_PER_TERM, GROUPS = 200, 8, 4
#: Subsets: so many for each coefficient, within these limits, and within this much rows × columns² in all.
SUBSETS_PER_TERM, FEWEST_SUBSETS, MOST_SUBSETS, SUBSET_WORK = 120, 24, 600, 3e8
#: Rounds on the whole sample: (fits that go on, steps, tolerance). Small samples have many local minima.
SMALL_ROUNDS = (40, 8, 1e-3), (12, 40, 1e-4), (3, 500, 1e-6)
LARGE_ROUNDS = (20, 3, 1e-3), (6, 12, 1e-3), (3, 20, 1e-3)
WIDE_ROUNDS = (8, 3, 1e-3), (3, 10, 1e-3)
#: Fits that differ by less than this many scales, in root mean square, are taken to have one minimum ahead.
SAME_FIT = 0.05
#: A sample's runner-up is tried on all rows if its scale is within this factor, and it lies this many scales
#: away on this share of the rows.
RIVAL_SCALE, RIVAL_DISTANCE, RIVAL_SHARE = 1.2, 0.5, 0.2
#: Distinct rows are few up to so many for each coefficient, within these limits, and for so many columns.
FEW_ROWS_PER_TERM, FEWEST_ROWS, FEW_ROWS, FEW_COLUMNS = 10, 50, 200, 25
#: Subsets up to which all are tried.
ALL_SUBSETS = 5000
#: The best fits whose neighbours are tried: so many for each coefficient, up to a limit; and the most rounds.
EXPLORED_PER_TERM, MOST_EXPLORED, EXPLORATIONS = 4, 56, 20
#: The splices and the subsets that a round makes from each of those fits.
SPLICES, REDRAWS = 20, 30
#: Rounds without gain that end the search. With no new minimum either, one for so many coefficients does.
PATIENCE, TERMS_PER_ROUND = 3, 4
#: A scale within this factor of the least, on all rows, may prove equal to it or smaller.
CLOSE_SCALE = 1.001
_CENTRING_ROWS = 63
#: With just (n − p)/2 rows off a plane, every small scale meets the target. This much more picks the least.
_TIE = 1e-8
#: A residual below this share of a typical y may be rounding.
_ON_PLANE = 1e-7
#: A plane that misses this share of so many random rows is all but sure to miss half of all.
_SCREENED_ROWS, _SCREENED_OFF = 32, 0.88
#: A row beyond this many scales has about a third of the full weight at most.
_REJECTED = 1.0
#: Within this many scales a row has a tenth of the full weight or more.
_KEPT = 1.3
#: A rejected row's chance to be drawn again, relative to that of a row that is kept.
_REDRAWN_REJECTED = 0.25
#: A ridge, relative to a normal matrix, for the directions that the rows kept leave open.
_SLIGHT = 1e-9
#: Coefficients this many times smaller than a fit's are within a few digits of its rounding.
_ROUNDED = 1e-10
#: Unit rows that span less than this share of the best subset's volume are dependent.
_SINGULAR = 1e-10


def draw_sample(rows: Rows, factor: GramFactorisation, seed: int) -> Sample:
    """All rows if they are few. Else a sample with every rare direction, and counts that undo its bias."""
    size = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_TERM * factor.rank)
    if rows.totals.size <= 1.5 * size:
        return rows.gather()
    return rows.sample(partial(_chances, factor.whiten, size / rows.totals.n), seed, "robust sample")


def _chances(whiten: Floats, share: float, block: Block) -> Floats:
    return row_counts(block) * np.maximum(
        LEVEL_ROWS * scaled(block.squared_norms(whiten), block.weights), share
    )


def distinct_rows(sample: Sample) -> Sample | None:
    """If they are few, the distinct rows with their summed counts, in an order that is their own."""
    limit = min(max(FEW_ROWS_PER_TERM * sample.phi.shape[1], FEWEST_ROWS), FEW_ROWS)
    if np.unique(sample.y).size > limit or sample.phi.shape[1] > FEW_COLUMNS:
        return None
    table = np.column_stack([sample.phi, sample.y, sample.weights])
    order = np.lexsort(table.T)
    firsts = np.flatnonzero(np.r_[True, np.diff(table[order], axis=0).any(axis=1)])
    if firsts.size > limit:
        return None
    at, counts = order[firsts], np.add.reduceat(sample.counts[order], firsts)
    return Sample.of(sample.phi[at], sample.y[at], sample.weights[at], counts)


@dataclass(frozen=True, eq=False)
class Subsample:
    """A sample in random order, as √w·[Φ | y] in columns that are about orthonormal on typical rows.

    A *fit* here is a row of coefficients for those columns, and then its scale. Its working
    coefficients are `origin` + `to_working`·coefficients.
    """

    sample: Sample
    #: The row of `sample` that each of `rows` is.
    order: Ints
    rows: Floats
    counts: Floats
    origin: Floats
    to_working: Floats
    from_working: Floats
    #: The mean of ρ that the S-scale has.
    mean_loss: float
    typical: float
    #: The constants that may fit half of the rows exactly, which among many columns no subset need find.
    common: Floats
    seed: int
    #: Whether the sample holds all of the data.
    whole: bool

    @classmethod
    def of(
        cls, sample: Sample, basis: WorkingBasis, kept: Mask, mean_loss: float, seed: int, *, whole: bool
    ) -> "Subsample":
        """The sample is centred anew, so that the search does not depend on a source's shifts."""
        from scipy.linalg.lapack import dtrtri

        order = np.argsort(uniform(sample.positions, stream(seed, "robust order")))
        # In column-major order, the extremes and medians of the columns take a fifth of the time.
        rows, rank = np.vstack([sample.phi.T[kept], sample.y]).take(order, axis=1).T, int(kept.sum())
        extremes = np.array([rows.min(axis=0), rows.max(axis=0)])[:, :rank]
        unshifted = extremes / basis.scale[kept] + basis.shift[kept]
        centre = np.zeros(rank + 1)
        if basis.design.intercept:
            centre[1:] = np.sort(rows[:_CENTRING_ROWS, 1:], axis=0)[min(len(rows), _CENTRING_ROWS) // 2]
        rows = (rows - centre) * np.sqrt(sample.weights[order, None])
        upper = robust_triangle(rows[:, :rank], (np.abs(unshifted - 0.5) <= 0.5 + 1e-9).all(axis=0))
        inverse = dtrtri(upper)[0]
        rows[:, :rank] = rows[:, :rank] @ inverse
        inverse[0] -= centre[:rank] @ inverse
        upper[0] += upper[0, 0] * centre[:rank]
        origin = np.zeros(kept.size)
        to_working, from_working = np.zeros((kept.size, rank)), np.zeros((rank, kept.size))
        origin[0], to_working[kept], from_working[:, kept] = centre[rank], inverse, upper
        typical, rising = float(_typical(np.abs(rows[:, rank]))), np.argsort(sample.y)
        # A value that about half of y has is one of these quantiles.
        shares = np.cumsum(sample.counts[rising]) / sample.counts.sum()
        common = sample.y[rising[shares.searchsorted([0.3, 0.7])]] * basis.design.intercept
        rows, counts = np.ascontiguousarray(rows), sample.counts[order]
        return cls(
            sample,
            order,
            rows,
            counts,
            origin,
            to_working,
            from_working,
            mean_loss,
            typical,
            common,
            seed,
            whole,
        )

    def search(self, starts: list[Floats], *, few: bool, thorough: bool) -> list[tuple[Floats, float]]:
        """The best working coefficients and their scale, and then others that may yet tie or win.

        The sample's distinct rows may be `few`. A `thorough` search then goes on from its minima.
        """
        size, width = self.rows.shape[0], self.rows.shape[1] - 1
        group = max(GROUP_ROWS, GROUP_ROWS_PER_TERM * width)
        groups = min(max(size // group, 1), GROUPS)
        group = size if groups == 1 else group
        wide = GROUP_ROWS_PER_TERM * width > GROUP_ROWS
        rounds = WIDE_ROUNDS if wide else SMALL_ROUNDS if groups == 1 else LARGE_ROUNDS
        subsets = self._subsets(group, few=few)
        given = np.array([self._fit(start, self.typical) for start in starts])
        fits = [self._improved(given, 0, size, 8, 1e-3)] if starts else []
        for number in range(groups):
            tried = self._improved(subsets[number::groups], number * group, (number + 1) * group, 2, 1e-2)
            fits.append(_leaders(tried, rounds[0][0] // groups))
        best = np.concatenate(fits)
        for number, (count, steps, tolerance) in enumerate(rounds):
            best = self._improved(_leaders(best, count) if number else best, 0, size, steps, tolerance)
        best = best[np.argsort(best[:, -1], kind="stable")]
        if few and thorough and best[0, -1] > _ON_PLANE * self.typical:
            best = self._explored(np.vstack([best, *fits]))
        if best[0, -1] <= _ON_PLANE * self.typical:
            chosen, subsets = [best[0]], np.vstack([best, subsets])
        elif few:
            chosen = list(best[best[:, -1] <= CLOSE_SCALE * best[0, -1]])
        else:
            chosen, limit = [best[0]], (CLOSE_SCALE if self.whole else RIVAL_SCALE) * best[0, -1]
            for fit in best[1:]:
                if fit[-1] <= limit and all(self._differ(fit, other) for other in chosen):
                    chosen.append(fit)
        constants = [self._fit(np.eye(1, self.origin.size)[0] * value, 0.0) for value in self.common]
        chosen += self._planes(np.vstack([subsets, *constants]))
        return [(self._working(fit), float(fit[-1])) for fit in chosen]

    def descend(self, coef: Floats, scale: float, c: float) -> Floats:
        """Reweighted least squares at a fixed scale, which finds the minimum in whose basin it starts."""
        return self._working(self._improved(self._fit(coef, scale)[None], 0, len(self.rows), 100, 1e-4, c)[0])

    def through(self, chosen: Mask, coef: Floats) -> Floats:
        """Least squares on the `chosen` rows of `sample`. What they leave open stays as in `coef`."""
        rows, fit = self.rows * np.sqrt(self.counts * chosen[self.order])[:, None], self._fit(coef, 0.0)
        fit[:-1] += np.linalg.lstsq(rows[:, :-1], rows[:, -1] - rows[:, :-1] @ fit[:-1])[0]
        return self._working(fit)

    def _fit(self, coef: Floats, scale: float) -> Floats:
        return np.append(self.from_working @ (coef - self.origin), scale)

    def _working(self, fit: Floats) -> Floats:
        return self.origin + self.to_working @ fit[:-1]

    def _differ(self, fit: Floats, other: Floats) -> bool:
        """Whether two fits part on the bulk of the rows, and not just on a rare level or a few far ones."""
        apart = np.abs(self.rows[:, :-1] @ (fit - other)[:-1]) > RIVAL_DISTANCE * other[-1]
        return bool(self.counts @ apart > RIVAL_SHARE * self.counts.sum())

    def _explored(self, fits: Floats) -> Floats:
        """The best local minima, once the fits that are made from them have ceased to be better."""
        size, width, seen, least, stale = len(self.rows), fits.shape[1] - 1, fits[:0], np.inf, 0
        count = min(EXPLORED_PER_TERM * width, MOST_EXPLORED)
        # Each part of a wide fit has minima of its own, and a round mends only some of them.
        patience = max(PATIENCE, width // TERMS_PER_ROUND + 1)
        for turn in range(EXPLORATIONS):
            for share, steps in (4, 8), (2, 40):
                fits = self._improved(self._varied(fits, share * count), 0, size, steps, 1e-3)
            fits = self._varied(fits, count)
            fresh = fits[~_close(fits, seen).any(axis=1)]
            stale, least = 0 if CLOSE_SCALE * fits[0, -1] < least else stale + 1, fits[0, -1]
            if stale >= (patience if len(fresh) else min(width // TERMS_PER_ROUND, PATIENCE)):
                break
            tried = list(map(self._neighbours, fresh))
            if width >= TERMS_PER_ROUND:
                key, *keys = (stream(self.seed, f"robust round {turn}.{k}") for k in range(len(fits) + 1))
                tried += [self._spliced(fits, key), *map(self._redrawn, fits, keys)]
            fits = np.vstack([fits, self._improved(np.vstack(tried), 0, size, 3, 1e-2)])
            seen = np.vstack([seen, fresh])
        return _leaders(self._improved(_leaders(fits, SMALL_ROUNDS[1][0]), 0, size, 500, 1e-6), count)

    def _varied(self, fits: Floats, count: int) -> Floats:
        """Up to `count` fits of the least scale, without any that keeps much the same rows as a better one.

        Otherwise the variants of one minimum crowd out the rivals that a few more moves would make better.
        """
        fits = fits[np.argsort(fits[:, -1], kind="stable")[: 8 * count]]
        kept = 1.0 * (np.abs(fits[:, :-1] @ self.rows[:, :-1].T - self.rows[:, -1]) < _KEPT * fits[:, -1:])
        apart = kept @ (1 - kept).T
        alike = apart + apart.T < max((fits.shape[1] - 2) // 2, 1)
        return fits[~np.tril(alike, -1).any(axis=1)][:count]

    def _redrawn(self, fit: Floats, key: int) -> Floats:
        """Exact fits to subsets that are drawn mostly from the rows that this fit keeps."""
        out = np.abs(self.rows[:, -1] - self.rows[:, :-1] @ fit[:-1]) > _REJECTED * fit[-1]
        coef = self._drawn(self.counts * np.where(out, _REDRAWN_REJECTED, 1.0), REDRAWS, key)
        return np.column_stack([coef, np.full(REDRAWS, fit[-1])])

    def _drawn(self, chances: Floats, count: int, key: int) -> Floats:
        """The coefficients of exact fits to so many random subsets."""
        size, width = self.rows.shape[0], self.rows.shape[1] - 1
        ends, coef = np.cumsum(chances), np.zeros((count, width))
        pool = np.searchsorted(ends, (np.arange(2 * size) + 0.5) * (ends[-1] / (2 * size)))
        fit_subsets(self.rows, pool, key, np.empty((width, width + 1)), coef)
        return coef

    def _neighbours(self, fit: Floats) -> Floats:
        """For each row that the fit rejects, a fit through it that moves least on the rows that it keeps."""
        phi, residuals = self.rows[:, :-1], self.rows[:, -1] - self.rows[:, :-1] @ fit[:-1]
        out = np.abs(residuals) > _REJECTED * fit[-1]
        normal = (phi.T * (self.counts * ~out)) @ phi
        normal[np.diag_indices(len(normal))] += _SLIGHT * (normal.trace() + 1)
        toward = np.linalg.solve(normal, phi[out].T).T
        moves = toward * (residuals[out] / np.einsum("ij,ij->i", toward, phi[out]).clip(EPS * EPS))[:, None]
        return fit + np.column_stack([moves, np.zeros(len(moves))])

    def _spliced(self, fits: Floats, key: int) -> Floats:
        """Fits that follow one of `fits` up to a cut through the rows, and another, often a good one, beyond.

        The parts of a spline, or the levels of a category, have their local minima almost independently.
        """
        phi, y, width = self.rows[:, :-1], self.rows[:, -1], fits.shape[1] - 1
        count = SPLICES * len(fits)
        partner, cut, side = uniform(np.arange(3 * count), key).reshape(3, count, 1)
        first, second = fits.repeat(SPLICES, axis=0), fits[(partner[:, 0] ** 2 * len(fits)).astype(int)]
        before = (self._places < cut * len(y)) == (side < 0.5)
        fitted = np.where(before, first[:, :-1] @ phi.T, second[:, :-1] @ phi.T)
        weights = np.where(np.abs(y - fitted) > _REJECTED * first[:, -1:], _SLIGHT, 1.0) * self.counts
        normal = (weights @ (phi[:, :, None] * phi[:, None]).reshape(len(y), -1)).reshape(-1, width, width)
        normal += _SLIGHT**1.5 * normal.trace(axis1=1, axis2=2)[:, None, None] * np.eye(width)
        coef = np.linalg.solve(normal, ((weights * fitted) @ phi)[..., None])[..., 0]
        return np.column_stack([coef, first[:, -1]])

    @cached_property
    def _places(self) -> Ints:
        """Each row's place when they are sorted by their columns, which for a spline is along its input."""
        return np.lexsort(self.sample.phi.T).argsort()[self.order]

    def _off(self, fits: Floats, stop: int | None = None) -> Mask:
        """Fits × rows, up to `stop`: whether the row is off that plane."""
        rows = self.rows[:stop]
        return np.abs(fits[:, :-1] @ rows[:, :-1].T - rows[:, -1]) > _ON_PLANE * self.typical

    def _planes(self, fits: Floats) -> list[Floats]:
        """Of the fits that pass through enough rows for a scale of 0, two that pass through most.

        Reweighting loses a plane that only just has its majority, which a group or a sample may not show.
        """
        if len(self.rows) > FEW_ROWS:
            first = self.counts[:_SCREENED_ROWS]
            fits = fits[self._off(fits, _SCREENED_ROWS) @ first < _SCREENED_OFF * first.sum()]
        off, planes = self._off(fits), list[Floats]()
        missed = off @ self.counts
        left = missed <= (1 + _TIE if self.whole else RIVAL_SCALE) * self.mean_loss * self.counts.sum()
        while left.any() and len(planes) < 2:
            best = np.where(left, missed, np.inf).argmin()
            planes.append(np.append(fits[best, :-1], _ON_PLANE**2 * self.typical))
            left &= (off != off[best]).any(axis=1)
        return planes

    def _subsets(self, group: int, *, few: bool) -> Floats:
        """Exact fits to subsets of the rows: to all, or to some that are drawn by their counts."""
        size, width = self.rows.shape[0], self.rows.shape[1] - 1
        if few and comb(size, width) <= ALL_SUBSETS:
            chosen = self.rows[np.array(list(combinations(range(size), width)))]
            lengths = np.linalg.norm(chosen[..., :-1], axis=2, keepdims=True)
            volumes = np.abs(np.linalg.det(chosen[..., :-1] / np.where(lengths > 0, lengths, 1.0)))
            chosen = chosen[volumes >= _SINGULAR * volumes.max()]
            coef = np.linalg.solve(chosen[..., :-1], chosen[..., -1:])[..., 0]
        else:
            affordable = int(SUBSET_WORK / (group * width**2))
            count = max(min(SUBSETS_PER_TERM * width, MOST_SUBSETS, affordable), FEWEST_SUBSETS)
            coef = self._drawn(self.counts, count, stream(self.seed, "robust subsets"))
        return np.column_stack([coef, np.full(len(coef), self.typical)])

    def _improved(
        self, fits: Floats, start: int, stop: int, steps: int, tolerance: float, c: float | None = None
    ) -> Floats:
        """Steps on the rows from `start` to `stop`: of the S-estimate, or with `c` of an M-estimate."""
        checkpoint()
        columns, counts = np.array(self.rows[start:stop].T, order="C"), self.counts[start:stop]
        target = (1 + _TIE) * self.mean_loss * counts.sum() if c is None else 0.0
        fits, width = np.array(fits, order="C"), len(columns) - 1
        floor = max(EPS * EPS * self.typical, LEAST_SCALE)
        room = np.empty(3 * counts.size), np.empty((width, width + 1))
        reweight(columns, counts, c or BREAKDOWN_CONSTANT, target, floor, steps, tolerance, fits, *room)
        return self._sound(fits)

    def _sound(self, fits: Floats) -> Floats:
        """Without those that dwarf every y that they follow, and so owe their scale to rounding."""
        sizes = _ROUNDED * np.abs(fits[:, :-1]).max(axis=1)
        if sizes.max(initial=0.0) <= self.typical:
            return fits
        y = self.rows[:, -1]
        followed = np.abs(fits[:, :-1] @ self.rows[:, :-1].T - y) <= np.abs(y) / 2
        sound = sizes <= (followed * np.abs(y)).max(axis=1, initial=self.typical)
        return fits[sound] if sound.any() else fits


def robust_triangle(phi: Floats, bounded: Mask) -> Floats:
    """R of a QR factorisation, once far-out rows are drawn in: one would flatten the others beyond rounding.

    Columns that are `bounded` by 0 and 1 may be basis functions, whose few large values are no outliers.
    """
    from scipy.linalg.lapack import dgeqrf

    sizes = np.abs(phi)
    units = _typical(sizes)
    units = np.where(bounded, np.maximum(sizes.max(axis=0), units), units)
    lengths, rank = (sizes / units).max(axis=1), units.size
    drawn_in = phi / units / (np.maximum(lengths / _typical(lengths), 1.0)[:, None] * sqrt(len(phi)))
    return np.triu(dgeqrf(np.vstack([drawn_in, EPS * np.eye(rank)]))[0][:rank]) * units


def _typical(sizes: Floats) -> Floats:
    """The median of each column's values that are not 0; 1 if there are none."""
    ordered = np.sort(sizes, axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(ordered, axis=0) // 2
    medians = ordered[middle] if sizes.ndim == 1 else ordered[middle, np.arange(sizes.shape[1])]
    return np.where(medians > 0, medians, 1.0)


def _leaders(fits: Floats, count: int) -> Floats:
    """Up to `count` fits of the least scale, without any that is within `SAME_FIT` scales of a better one."""
    fits = fits[np.argsort(fits[:, -1], kind="stable")[: 3 * count]]
    return fits[~np.tril(_close(fits, fits), -1).any(axis=1)][:count]


def _close(fits: Floats, others: Floats) -> Mask:
    """Fits × others: whether the fit is within `SAME_FIT` of the other's scales. The first is a good one."""
    left, right = fits[:, :-1] - fits[0, :-1], others[:, :-1] - fits[0, :-1]
    squares = np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T
    return squares <= np.square(SAME_FIT * others[:, -1])
