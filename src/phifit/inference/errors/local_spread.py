"""Errors of Huber and MM fits to rows whose spread σ varies, though the fit has one scale s.

Where σ is several times s, few rows or none lie where the loss curves, and MM ignores the others. A sandwich
of what those few happen to show is far too small. So σ is fitted as a linear function of the columns, plus
that function's square if the wide end asks for it. Such rows enter with the curvature, and for MM the score,
that they have on average. Where σ is far below s, the residuals are mostly the fit's own error, so a weighted
fit takes that out of them first.

MM's fit there is a mode, which converges more slowly than a sandwich says (Kim and Pollard, 1990). The
variance of the mode of m rows is taken to be at most 0.7·σ² / ∛m, as simulation bears out.
"""

from dataclasses import replace
from functools import partial
from math import pi, sqrt
from typing import NamedTuple

import numpy as np
import scipy

from phifit.arrays import Floats, Mask
from phifit.compiled.hashing import stream
from phifit.compiled.rho import BISQUARE, HUBER, S_RHO, Rho, bisquare_constant
from phifit.inference.distributions import chi2_tail
from phifit.inference.errors.sandwich import Sandwich, are_dependent, bread_of, with_unit_leverage
from phifit.linalg.whitening import Whitening, narrowed, scaled, square_root, weighted_residuals
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: Rows on which the spread is tested and fitted. What so many cannot show moves no error by much.
SAMPLED = 10_000
#: With more columns than this, or fewer rows for each, the spread is a function of the fitted value alone.
MOST_COLUMNS, ROWS_PER_COLUMN = 40, 10
#: The chances that equal spread is rejected for a trend with all columns, and for one with the leverage or
#: the rank of the fitted value.
TOGETHER_LEVEL, ALONE_LEVEL = 0.03, 0.015
#: Few rows hide a spread that matters. So the last chance is this number over the rows, up to this much.
FEW_ROWS, MOST_LEVEL = 3.0, 0.1
#: Among fewer rows the tests often miss a spread that halves MM's errors, so MM does without them.
TESTED_FROM = 20
#: A feature of size 1 with a smaller variance is a constant.
CONSTANT = 1e-12
#: A correlation below this is a spread that varies by under 4%, however sure it is.
FAINT = 0.05
#: In scales: where residuals are cut off for those tests, and the least that σ may be.
CUT, LEAST = 4.0, 0.05
#: In scales: the σ from which a row's averages begin to replace its own terms. At twice this they have.
WIDE = 1.5
#: The share of the rows that is the wide end. σ curves upwards if their ρ, of deviation 0.4 each, sums to
#: this many times the root of their number above its mean.
WIDE_END, STEEPER = 0.3, 0.4
#: So many residuals that differ by less than this share of their mean are a shift, and no scatter.
FEWEST_TOGETHER, TOGETHER = 5, 0.2
#: A σ this many times that of any row which the fit keeps is beyond what those rows show.
GAP = 2.0
#: A step at most doubles σ, so these reach a million scales. They end once none changes by this share.
STEPS, SETTLED = 24, 0.03
#: The bisquare's weight is close to a normal curve whose deviation is this share of c.
BELL = 0.45
#: The most leverage that is corrected for.
MOST_LEVERAGE = 0.99
#: The variance of the mode of m rows is at most this multiple of σ², over m to this power.
MODE, MODE_POWER = 0.7, 1 / 3
#: An eigenvalue below this share of the largest is rounding.
REDUNDANT = 1e-13
_SHIFT_RHO = Rho(BISQUARE, bisquare_constant(0.95))


class _Local(NamedTuple):
    """In scales, σ and the fit's own error are a table of features times `spread` and `shift`.

    σ also has the square of the table times `steep`, where that is positive.
    The table times `whiten`, over σ, has the rows' leverages in that fit as its squared norms.
    """

    spread: Floats
    shift: Floats
    whiten: Floats
    steep: Floats

    def of(self, u: Floats, table: Floats) -> tuple[Floats, Floats, Floats]:
        """The studentised residuals less the fit's own error; σ; and the leverages."""
        spread = np.maximum(table @ self.spread + np.square((table @ self.steep).clip(0)), LEAST)
        leverage = _leverages(table @ self.whiten, spread)
        return (u - table @ self.shift) / np.sqrt(1 - leverage), spread, leverage


def _leverages(whitened: Floats, spread: Floats) -> Floats:
    return np.minimum(np.einsum("ij,ij->i", whitened, whitened) / np.square(spread), MOST_LEVERAGE)


class _Parts(NamedTuple):
    """A row's unweighted terms of the sandwich. The squared score is `own` plus a multiple of `capped`.

    `raised` and `average` are the curvature and the average squared score that meet the same cap.
    `doubt` is 1 over the degrees of freedom of σ, as far as the terms rest on it.
    `shared` is the part of the score that can be correlated with other rows'.
    """

    shared: Floats
    doubt: Floats
    curvature: Floats
    own: Floats
    capped: Floats
    raised: Floats
    average: Floats


class _Terms(NamedTuple):
    """Reads blocks. `shares` whitens the Gram matrix of `weight`, in which a row's leverage is 1 / m."""

    rho: Rho
    coef: Floats
    scale: float
    axes: Floats | None
    local: _Local
    shares: Floats
    gain: float = 1.0

    def _read(self, block: Block) -> tuple[Floats, Floats, Floats]:
        residuals, _, table = _features(self.coef, self.axes, block)
        return self.local.of(residuals / self.scale, table)

    def _weights(self, errors: Floats, spread: Floats) -> Floats:
        """The average of Huber's ψ′, or of the bisquare's ψ(u) / u: 0 for an outlier at its own spread."""
        if self.rho.shape == HUBER:
            return np.asarray(scipy.special.erf(self.rho.c / sqrt(2) / spread))
        clean = np.abs(errors) < self.rho.c * np.maximum(spread, 1.0)
        return np.asarray(clean / np.hypot(1.0, spread / (BELL * self.rho.c)))

    def weight(self, block: Block) -> Floats:
        return scaled(self._weights(*self._read(block)[:2]), block.weights)

    def parts(self, block: Block) -> _Parts:
        errors, spread, leverage = self._read(block)
        _, psi, slope, _ = self.rho.terms(errors) / self.rho.terms(np.zeros(1))[2]
        blend, weights = np.clip(spread / WIDE - 1, 0.0, 1.0), self._weights(errors, spread)
        share = scaled(weights * block.squared_norms(self.shares), block.weights)
        doubt, slope = blend * leverage / np.maximum(1 - leverage, 0.5), (1 - blend) * slope
        if self.rho.shape == HUBER:
            # The median of many rows has π/2 times the variance of their mean, and that of one row no more.
            slope += blend * weights / np.sqrt(1 - (1 - 2 / pi) * np.sqrt(share))
            return _Parts(psi, doubt, slope, psi * psi, zeros := np.zeros(block.size), slope, zeros)
        clean, width = weights > 0, 1 + np.square(spread / (BELL * self.rho.c))
        curvature, squares = width**-1.5, np.square(spread) / (2 * width - 1) ** 1.5
        excess = np.maximum(squares / np.square(curvature * spread) * share ** (1 - MODE_POWER) / MODE, 1.0)
        curvature, squares = blend * clean * curvature, blend * clean * squares
        raised, own = slope + curvature * np.sqrt(excess), (1 - blend) * psi * psi
        # Whether a wide row falls near the fit is its own luck. Only the score's regression on the error,
        # whose slope is the average curvature, follows what the row has in common with others.
        shared = (1 - blend) * psi + curvature * errors
        return _Parts(shared, doubt, slope + curvature, own, squares / excess, raised, squares)

    def sums(self, whitening: Whitening, block: Block) -> Floats:
        """Σ w·part·φφᵀ for the curvature and each part after it."""
        parts = self.parts(block)[2 : 4 if self.rho.shape == HUBER else None]
        return np.array([whitening.gram(block, scaled(part, block.total_weight)) for part in parts])

    def score(self, step: Floats, block: Block) -> Floats:
        """To first order, at coefficients that are this step away."""
        parts = self.parts(block)
        change = scaled(parts.curvature * block.product(step[:, None])[:, 0], block.weights)
        return self.scale * weighted_residuals(block, parts.shared) - change

    def gradient(self, block: Block) -> Floats:
        return block.transposed(scaled(self.score(np.zeros(block.width), block), block.counts))

    def unshared(self, block: Block) -> Floats:
        """The variance that `score` leaves out."""
        parts = self.parts(block)
        return scaled(parts.own + self.gain * parts.capped - np.square(parts.shared), block.weights)

    def doubtful(self, block: Block) -> Floats:
        parts = self.parts(block)
        return scaled((parts.own + self.gain * parts.capped) * parts.doubt, block.weights)

    def curvature(self, block: Block) -> Floats:
        return scaled(np.maximum(self.parts(block).curvature, 0.0), block.weights)


def local_covariance(
    sandwich: Sandwich, estimate: Estimate, rho: Rho, method: str, seed: int
) -> Covariance | None:
    """The covariance, or None where the formulas for one spread hold."""
    rows, whitening, scale, factor = sandwich.rows, sandwich.whitening, estimate.scale, estimate.factor
    assert scale and factor
    narrow = sandwich.rank <= min(MOST_COLUMNS, max(rows.totals.n / ROWS_PER_COLUMN, 2))
    axes, df = whitening.whiten if narrow else None, rows.totals.n - factor.rank
    if (local := _local_fit(rows, estimate.coef, scale, axes, rho, seed)) is None:
        return None
    terms = _Terms(rho, estimate.coef, scale, axes, local, whitening.whiten)
    if (bread := sandwich.breads([terms.weight])[0]) is None:
        return None
    terms = terms._replace(shares=sandwich.root(None, square_root(bread)))
    hessian, meat, *others = map(whitening.finish, rows.sweep(partial(terms.sums, whitening)))
    if (bread := bread_of(hessian)) is None:
        return None
    if others:
        terms = terms._replace(gain=_gain(bread, meat, *others))
        meat = meat + terms.gain * others[0]
    name = "local-spread" if method == "auto" else method
    if are_dependent(rows, method):
        # A mean in the scores would pass for dependence. Newton's step takes out the one that `shift` left.
        step = sandwich.root(bread, rows.sweep(terms.gradient) @ whitening.whiten)
        errors = sandwich.dependent(name, bread, partial(terms.score, step), terms.curvature)
        if errors.root is None or not (rest := sandwich.sums([terms.unshared])[0]).any():
            return errors
        root = np.hstack([errors.root, sandwich.root(bread, square_root(rest)) * scale])
        # Few clusters or windows limit the degrees of freedom only of the part that they measure.
        doubts = np.square(_shares(rows, errors.root, root))
        doubts /= errors.df if errors.term_df is None else errors.term_df
        own = sandwich.root(bread, square_root(sandwich.sums([terms.doubtful])[0])) * scale
        each = 1 / np.maximum(doubts + _shares(rows, own, root), 1 / df)
        return replace(errors, root=narrowed(root), df=min(errors.df, float(each.min())), term_df=each)
    # The leverages are those of the table, which may have fewer columns than the model.
    unseen = rows.totals.n / df if axes is None else 1.0
    root = sandwich.root(bread, square_root(meat))
    doubtful = sandwich.root(bread, square_root(sandwich.sums([terms.doubtful])[0]))
    each = 1 / np.maximum(_shares(rows, doubtful, root), 1 / df)
    errors = Covariance(name, root * (scale * unseen), float(each.min()), term_df=each)
    return with_unit_leverage(errors, rows, factor, scale)


def _shares(rows: Rows, part: Floats, whole: Floats) -> Floats:
    """Each coefficient's variance by one root, over that by another."""
    part, whole = (rows.basis.user_errors(one) for one in (part, whole))
    return np.square(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0))


def _gain(bread: Floats, own: Floats, capped: Floats, raised: Floats, average: Floats) -> float:
    """The multiple of the capped scores at which the fitted values vary as under the raised curvature.

    A mode pins the fit as a raised curvature would, which gives the size of its error. But only the true
    curvature says how much of that the precise rows pass on to the other coefficients.
    """
    if (firm := bread_of(raised)) is None or not (part := np.vdot(bread @ capped, bread)) > 0:
        return 1.0
    return max(float((np.vdot(firm @ (own + average), firm) - np.vdot(bread @ own, bread)) / part), 0.0)


def _local_fit(
    rows: Rows, coef: Floats, scale: float, axes: Floats | None, rho: Rho, seed: int
) -> _Local | None:
    """From a sample; None unless that shows an unequal spread."""
    draw = partial(_sampled, coef, axes, SAMPLED / rows.totals.size, stream(seed, "local spread"))
    sample = np.hstack(rows.sweep(draw))
    u, counts, fitted, table = sample[0] / scale, sample[1], sample[2], sample[3:].T
    lengths = np.abs(table).max(axis=0)
    lengths[lengths == 0] = 1.0
    table = table / lengths
    leverage = np.einsum("ij,ij->j", sample[4:], sample[4:]) if axes is not None else np.square(table[:, 1])
    features = np.column_stack([leverage / (leverage.max() or 1.0), _ranks(fitted, counts), table[:, 1:]])
    rejects = rho.shape == BISQUARE
    tested = not rejects or rows.totals.n >= TESTED_FROM
    if tested and not _is_unequal(u, features, counts):
        return None
    local = _curved(u, table, counts, rejects)
    spread = local.of(u, table)[1]
    wild = _outliers(u, spread, counts)
    if rejects and (beyond := spread > GAP * spread[np.abs(u) <= CUT].max(initial=1.0)).any():
        # Far rows of high leverage can set their own σ. Where the fit keeps none, others must vouch.
        inner = _curved(u[~beyond], table[~beyond], counts[~beyond], rejects)
        wild |= beyond & (np.abs(u) > CUT * np.maximum(inner.of(u, table)[1], 1.0))
    if wild.any():
        # Outliers that gather in one place look like spread there, so the others are judged without them.
        if tested and not _is_unequal(u[~wild], features[~wild], counts[~wild]):
            return None
        local = _curved(u[~wild], table[~wild], counts[~wild], rejects)
    return _Local._make((part.T / lengths).T for part in local)


def _features(coef: Floats, axes: Floats | None, block: Block) -> tuple[Floats, Floats, Floats]:
    """√w·r; the fitted value; and a table of 1 and √w times Φ·axes, or else √w times the fitted value."""
    fitted = block.fitted(coef) + (0.0 if block.offset is None else block.offset)
    table = np.ones((2 if axes is None else 1 + axes.shape[1], block.size))
    table[1:] = weighted_residuals(block, fitted if axes is None else block.product(axes).T)
    return weighted_residuals(block, block.residuals(coef)), fitted, table.T


def _sampled(coef: Floats, axes: Floats | None, chance: float, key: int, block: Block) -> list[Floats]:
    """A column for each row drawn: √w·r, its count, its fitted value, and its row of the table."""
    block = block if chance >= 1 else block.subset(block.drawn(chance, key))
    residuals, fitted, table = _features(coef, axes, block)
    return [np.vstack([residuals, scaled(np.ones(block.size), block.counts), fitted, table.T])]


def _outliers(u: Floats, spread: Floats, counts: Floats) -> Mask:
    """The rows far out at their own spread; or all that are far at the scale, if they lie together."""
    far = np.abs(u) > CUT
    if counts[far].sum() >= FEWEST_TOGETHER:
        mean = np.average(sizes := u[far] / spread[far], weights=counts[far])
        if np.average(np.square(sizes - mean), weights=counts[far]) < (TOGETHER * mean) ** 2:
            return far
    return np.asarray(np.abs(u) > CUT * np.maximum(spread, 1.0))


def _is_unequal(u: Floats, features: Floats, counts: Floats) -> bool:
    """Glejser's (1969) test on each of the first two features alone, and on the others together.

    The residuals' sizes are cut off, so that outliers cannot decide it.
    """
    n, table = counts.sum(), np.column_stack([np.minimum(np.abs(u), CUT), features])
    table -= counts @ table / n
    products = (table.T * counts) @ table / n
    values, vectors = np.linalg.eigh(products[3:, 3:])
    if not (products[0, 0] > 0 and (varying := values > CONSTANT).any()):
        return False
    together = np.square(products[0, 3:] @ vectors[:, varying]) @ (1 / values[varying])
    first, second = np.square(products[0, 1:3]) / np.maximum(products.diagonal()[1:3], CONSTANT)
    by_rank = min(max(FEW_ROWS / n, ALONE_LEVEL), MOST_LEVEL)
    tests = (first, 1, ALONE_LEVEL), (second, 1, by_rank), (together, varying.sum(), TOGETHER_LEVEL)
    return any(
        part > FAINT**2 * products[0, 0] and chi2_tail(n * part / products[0, 0], df) < level
        for part, df, level in tests
    )


def _ranks(values: Floats, counts: Floats) -> Floats:
    """From 0 to 1, and equal where the values are but for rounding."""
    index = np.unique((values / (np.abs(values).max() or 1.0)).round(10), return_inverse=True)[1]
    sizes = np.bincount(index, counts)
    return np.asarray((sizes.cumsum() - sizes / 2)[index] / sizes.sum())


def _curved(u: Floats, table: Floats, counts: Floats, rejects: bool) -> _Local:
    """A line through a spread that steepens follows its narrow end, and falls far short of the wide one.

    That matters if the loss `rejects` far rows, since their scores then rest on σ alone.
    """
    straight = _fitted(u, table, counts, rejects, np.zeros(table.shape[1]))
    errors, spread, _ = straight.of(u, table)
    wide = _ranks(spread, counts) > 1 - WIDE_END
    excess = counts[wide] @ (S_RHO.terms(errors[wide] / spread[wide])[0] - 0.5)
    if not (rejects and excess > STEEPER * sqrt(counts[wide].sum())):
        return straight
    curved = _fitted(u, table, counts, rejects, straight.spread / spread.max())
    return curved if curved.steep.any() else straight


def _fitted(u: Floats, table: Floats, counts: Floats, rejects: bool, steep: Floats) -> _Local:
    """σ solves the S-estimate's equation for a scale, and the shift the bisquare's at that σ.

    Starting from s and the fit itself, a cluster of outliers can draw neither to it.
    """
    spread, errors = np.ones(u.size), u
    terms = np.column_stack([table, np.square((table @ steep).clip(0))])
    for _ in range(STEPS):
        weights = counts / np.square(spread)
        resistant = weights * _SHIFT_RHO.terms(errors / spread)[3] * (_SHIFT_RHO.c**2 / 6)
        whiten, even = _whitener(table, resistant), _whitener(table, weights)
        shift = whiten @ (resistant * u @ table @ whiten)
        free = 1 - _leverages(table @ even, spread)
        errors = (u - table @ shift) / np.sqrt(free)
        # MM settles on the closest of a few wide rows, so the far ones count as a share of the free rows.
        shares = np.where(rejects & (np.abs(errors) > CUT * spread), 1 / np.maximum(free, 0.5), 1.0)
        target = 2 * spread * S_RHO.terms(errors / spread)[0] * shares
        # A row that the fit must pass through says nothing of its spread.
        told = _whitener(terms, weights := weights * np.square(free))
        line = told @ (weights * target @ terms @ told)
        spread, before = np.maximum(terms @ line, np.maximum(spread / 2, LEAST)), spread
        if np.abs(spread / before - 1).max() < SETTLED:
            break
    return _Local(line[:-1], shift, even, steep * sqrt(max(line[-1], 0.0)))


def _whitener(table: Floats, weights: Floats) -> Floats:
    """The constant is redundant beside a model's own."""
    values, vectors = np.linalg.eigh((table.T * weights) @ table)
    return np.asarray(vectors[:, (kept := values > REDUNDANT * values[-1])] / np.sqrt(values[kept]))
