"""How far out a row is for its place, when the bend and the spread there are themselves uncertain.

To choose one bend and one spread fails among few rows, and wherever it is extrapolated: the choice is unsure,
and the row has a say in it. So a row's p-value is its predictive one, averaged over a `family` of both with
the weights that the other trusted rows give them. The rows to trust are found by a forward search: one that
was left out comes back once the others reach it.
"""

from dataclasses import dataclass
from functools import partial
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.inference.diagnostics.family import BEND_CHANCES, STRENGTHS, Bends, Spreads
from phifit.inference.diagnostics.pattern import (
    CHOSEN,
    CURVE_ERROR,
    LEAST_DF,
    MANY_ROWS,
    Pattern,
    learn_pattern,
)
from phifit.inference.diagnostics.regression import RIDGE, regress
from phifit.inference.diagnostics.remoteness import Remoteness
from phifit.inference.diagnostics.shape import SETS
from phifit.inference.diagnostics.survey import Survey
from phifit.inference.distributions import t_tail
from phifit.linalg.whitening import triangular
from phifit.rows.residuals import NORMAL_MAD

#: Bonferroni's level. The rest of 5% is kept for the alarms that come of leaving out several clean rows.
FALSE_ALARMS = 0.045
#: The most rounds of the search. Among many rows, it ends once no more than this share change sides.
ROUNDS, FEW_CHANGED = 12, 0.005
#: A row whose |t| under the likeliest pattern is below this share of the normal limit is not flagged.
NEAR = 0.65
#: A pattern has no say with less of the likeliest one's weight than this, over the number of spreads. Among
#: many rows the limit is so strict that the least likely pattern would otherwise excuse any row at an end.
NEGLIGIBLE = 0.005
#: The `Remoteness` from which rows are a group apart, and that from which they cannot vouch for each other.
APART, ALIEN = 2.0, 10.0
#: The odds that a data set has outliers at all, before it is seen.
SPOILT = 0.1


def limit(n: float, df: float | Floats, level: float = FALSE_ALARMS) -> Any:
    """The |t| that any of n rows passes with a chance of at most `level`."""
    from scipy.special import stdtrit

    return -stdtrit(np.minimum(df, 1e18), level / (2 * max(n, 1.0)))


class Verdict(NamedTuple):
    """Each row's t residual under the likeliest pattern, and its p-value under all."""

    scores: Floats
    p_values: Floats


class _Fits(NamedTuple):
    """Along a first axis of spreads. With weights, [Φ | bends | residual]·`turn` is Φ's orthonormal columns
    and then the rest less their fit by Φ, and bends·`axes` are orthogonal for each shape.

    `shrunk` is the posterior variance of each of those columns' coefficients, for each strength.
    """

    turn: Floats
    axes: Floats
    shrunk: Floats
    coef: Floats
    rss: Floats
    floor: Floats
    #: −2 log of the prior chance and of the determinants in the restricted likelihood.
    price: Floats


@dataclass(frozen=True, eq=False)
class Predictive:
    """Every pattern of the family, fitted to the rows that `pattern`, the best of its own kind, trusts."""

    pattern: Pattern
    bends: Bends | None
    spreads: Spreads
    remoteness: Remoteness
    units: Floats
    df: float
    fits: _Fits

    @classmethod
    def of(cls, survey: Survey, pattern: Pattern, remoteness: Remoteness) -> "Predictive":
        curves = [one.terms.axis for one in pattern.bends if one.terms.axis is not None]
        bends = Bends.along(curves[0] if curves else 0 if survey.axes.shape[1] == 2 else -1, survey)
        # Many rows leave no doubt about a spread that matters.
        spreads = Spreads.of(survey, pattern.spread, growing=survey.size <= MANY_ROWS)
        own = survey.take(np.isin(survey.positions, pattern.trusted))
        fixed, curved = _columns(pattern, bends, own)
        roots = own.roots / spreads.sizes(own)
        units = np.exp(np.log(roots).mean(axis=1, keepdims=True))
        df = own.size - regress(fixed * own.roots[:, None], own.residuals).used[-1]
        shapes = np.zeros((BEND_CHANCES.size - 1, 0, 1)) if bends is None else bends.shapes
        fits = _fitted(fixed, curved, own.residuals, roots / units, shapes, spreads.chances)
        return cls(pattern, bends, spreads, remoteness, units, df, fits)

    @property
    def deviance(self) -> float:
        """−2 log of the trusted rows' likelihood, in the same terms as −2 Σ log of a density for each."""
        each = self.df * np.log(self.fits.rss / self.df + self.fits.floor) + self.fits.price
        least = each.min()
        return float(least - 2 * log(np.exp((least - each) / 2).sum()))

    def flags(self, survey: Survey, n: float) -> Mask:
        """Which rows are further out than any of n should be."""
        return self.judge(survey, n).p_values < FALSE_ALARMS / n

    def judge(self, survey: Survey, n: float) -> Verdict:
        """A row that is far from being flagged among n gets a p-value of 1."""
        inside, near = np.isin(survey.positions, self.pattern.trusted), NEAR * limit(n, inf)
        if not self.pattern.is_settled:
            return self._averaged(survey, inside, near)
        scores, p_values = self.pattern.scores(survey, inside), np.ones(survey.size)
        far = np.flatnonzero(np.abs(scores) > near)
        scores[far], p_values[far] = self._averaged(survey.take(far), inside[far], near)
        return Verdict(scores, p_values)

    @np.errstate(over="ignore", invalid="ignore")
    def _averaged(self, survey: Survey, inside: Mask, near: float) -> Verdict:
        """The arrays are spreads × bends × rows, and the first bend is none."""
        fits, roots = self.fits, survey.roots / self.spreads.sizes(survey) / self.units
        fixed, curved = _columns(self.pattern, self.bends, survey)
        turned = fits.turn.mT @ np.vstack([fixed.T, curved.T, survey.residuals]) * roots[:, None]
        frame, values = turned[:, : fixed.shape[1]], turned[:, -1:]
        along = fits.axes.mT @ turned[:, None, fixed.shape[1] : -1]
        errors = values - _with_none(fits.coef @ along)
        leverages = np.square(frame).sum(axis=1)[:, None] + _with_none(fits.shrunk @ np.square(along))
        free = np.where(inside, np.maximum(1 - leverages, 1e-9), 1 + leverages)
        df, rss = self.df - inside, fits.rss[..., None]
        variances = np.maximum(rss - np.square(errors * inside) / free, 1e-12 * rss) / df
        variances += fits.floor[..., None]
        scores = np.where(inside & (leverages[:, :1] > 1 - 1e-6), 0.0, errors / np.sqrt(variances * free))
        deviances = df * np.log(variances) + inside * np.log(free * np.square(roots[:, None]))
        # A remote input may be what is wrong, so a pattern must be the surer to excuse the row.
        surprise = self.remoteness(survey.axes).clip(max=ALIEN)
        deviances += fits.price[..., None]
        deviances[0, 0] -= 2 * surprise
        weights = np.exp((deviances.min(axis=(0, 1)) - deviances) / 2)
        best = weights.reshape(fits.rss.size, -1).argmax(axis=0)
        likeliest = scores.reshape(fits.rss.size, -1)[best, np.arange(survey.size)]
        dfs = np.tile(df, (len(roots), 1, 1))
        if spread := self.spreads.fitted:
            sure = CHOSEN * spread.df(survey) * df / self.pattern.trusted.size
            dfs[-1] = np.clip(sure, np.minimum(df, LEAST_DF), df)
        weights *= weights > NEGLIGIBLE / len(roots)
        tails, needed = np.ones_like(weights), (weights > 0) & (np.abs(likeliest) > near)
        tails[needed] = t_tail(scores[needed], np.broadcast_to(dfs, needed.shape)[needed])
        return Verdict(likeliest, (weights * tails).sum(axis=(0, 1)) / weights.sum(axis=(0, 1)))


def _columns(pattern: Pattern, bends: Bends | None, survey: Survey) -> tuple[Floats, Floats]:
    """Φ with the pattern's bends along other axes, which are taken as they were found; and the family's."""
    others = [one.terms for one in pattern.bends if bends is None or one.terms.axis != bends.axis]
    fixed = np.hstack([survey.phi, *(one.columns(survey) for one in others)])
    return fixed, np.empty((survey.size, 0)) if bends is None else bends.columns(survey)


def _fitted(
    fixed: Floats, curved: Floats, values: Floats, roots: Floats, shapes: Floats, chances: Floats
) -> _Fits:
    """One QR factorisation for each spread, and one eigendecomposition a shape for all its strengths."""
    (n, p), width = fixed.shape, fixed.shape[1] + curved.shape[1] + 1
    stack = np.zeros((len(roots), n + width, width))
    stack[:, :n] = np.column_stack([fixed, curved, values]) * roots[..., None]
    norms = np.linalg.norm(fixed, axis=0)
    stack[:, n + np.arange(p), range(p)] = RIDGE * np.where(norms > 0, norms, 1.0)
    triangle = triangular(stack)
    turn = np.tile(np.eye(width), (len(roots), 1, 1))
    turn[:, :p, :p] = np.linalg.inv(triangle[:, :p, :p])
    turn[:, :p, p:] = -turn[:, :p, :p] @ triangle[:, :p, p:]
    shaped, rest = triangle[:, None, p:, p:-1] @ shapes, triangle[:, None, None, p:, -1]
    sizes, vectors = np.linalg.eigh(shaped.mT @ shaped)
    # Where Φ has taken up a bend, what is left of it is rounding.
    whole = np.square(triangle[:, None, :, p:-1] @ shapes).sum(axis=(2, 3))[..., None]
    priors = (STRENGTHS / (sizes[..., -1:] + 1e-9 * whole + 1e-200))[..., None]
    ratios, products = 1 + priors * sizes[:, :, None].clip(0), rest @ shaped @ vectors
    coef, total = priors / ratios * products, np.square(rest).sum(axis=3)
    explained = _with_none((coef * products).sum(axis=3, keepdims=True))[..., 0]
    bent = np.r_[BEND_CHANCES[0], (BEND_CHANCES[1:] / STRENGTHS.size).repeat(STRENGTHS.size)]
    price = _with_none(np.log(ratios).sum(axis=3, keepdims=True))[..., 0] - 2 * np.log(
        np.outer(chances, bent)
    )
    price += 2 * np.log(np.abs(triangle.diagonal(axis1=1, axis2=2)[:, :p])).sum(axis=1, keepdims=True)
    rss = np.maximum(total[:, 0] - explained, 1e-12 * total[:, 0])
    return _Fits(turn, shapes @ vectors, priors / ratios, coef, rss, CURVE_ERROR**2 * explained / n, price)


def _with_none(values: Floats) -> Floats:
    """Spreads × shapes × strengths × anything as spreads × bends × that, after a 0 for no bend."""
    spreads, shapes, strengths, size = values.shape
    flat = values.reshape(spreads, shapes * strengths, size)
    return np.concatenate([np.zeros((spreads, 1, size)), flat], axis=1)


def searched(survey: Survey, trusted: Mask, *, even_if_plain: bool = False) -> Predictive | None:
    """From a first guess at the `trusted` rows. None if no pattern can be learnt, or many rows show none."""
    pattern, few = learn_pattern(survey, trusted), max(2, FEW_CHANGED * survey.size)
    alone = np.count_nonzero(~trusted) < few
    if pattern and pattern.is_plain and pattern.is_settled and alone and not even_if_plain:
        return None
    guess = trusted | _borne_out(survey, trusted)
    surprise = (remoteness := Remoteness.of(survey.axes, guess))(survey.axes)
    near = remoteness.reaches(survey.axes)
    pattern = pattern if near.all() and np.array_equal(guess, trusted) else None
    survey, trusted, surprise = survey.take(near), guess[near], surprise[near]
    if (found := _forward(survey, trusted, remoteness, pattern)) is None:
        return None
    # Rows that were left out together may be a plateau or a wide end, which the others do not announce.
    apart = ~np.isin(survey.positions, found.pattern.trusted)
    if np.count_nonzero(joining := apart & (surprise < ALIEN)) < few:
        return found
    joined = _forward(survey, ~apart | joining, remoteness, None)
    return min(filter(None, (found, joined)), key=partial(_criterion, survey, surprise * apart))


def _forward(
    survey: Survey, trusted: Mask, remoteness: Remoteness, first: Pattern | None
) -> Predictive | None:
    """`first` is the pattern of the `trusted` rows, if that is at hand.

    Rows that contradict each other, as duplicates can, leave together and then return together, since nothing
    is left to judge them by. So a cycle ends where most rows have a say.
    """
    steps, slack = list[tuple[Mask, Predictive]](), FEW_CHANGED * (survey.size > MANY_ROWS)
    while len(steps) < ROUNDS and (
        pattern := first if first and not steps else learn_pattern(survey, trusted)
    ):
        steps.append((trusted, found := Predictive.of(survey, pattern, remoteness)))
        trusted = ~found.flags(survey, survey.size)
        if again := [at for at, (seen, _) in enumerate(steps) if np.mean(trusted != seen) <= slack]:
            return max(steps[again[-1] :], key=lambda step: step[0].sum())[1]
    return steps[-1][1] if steps else None


def _criterion(survey: Survey, surprise: Floats, found: Predictive) -> float:
    """The deviance of all rows, with those left out as a random few: scattered, or in a cluster."""
    pattern, left = found.pattern, ~np.isin(survey.positions, found.pattern.trusted)
    deviance = found.deviance - 2 * np.log(survey.roots[~left]).sum() + 2 * surprise[~left].max()
    if (apart := survey.take(left)).size:
        factors = apart.roots / pattern.roots(apart)
        sizes, usual = pattern.errors(apart)[0] * factors, pattern.variance * np.mean(np.square(factors))
        scattered = apart.size * np.log(np.mean(np.square(sizes)) + usual)
        clustered = apart.size * np.log(np.var(sizes) + usual) + 2 * log(survey.size)
        deviance += (min(scattered, clustered) if apart.size > 1 else scattered) - 2 * np.log(
            apart.roots
        ).sum()
    # It takes no further chance to single out the rows that their inputs set apart.
    if share := np.mean(left & (surprise < APART)):
        deviance -= 2 * (log(SPOILT) + survey.size * (share * log(share) + (1 - share) * log(1 - share)))
    return float(deviance)


def near_rows(survey: Survey) -> Mask:
    """A first guess at the rows to trust: those that are not far out among the residuals."""
    columns, values = survey.phi * survey.roots[:, None], survey.residuals * survey.roots
    errors = values - columns @ regress(columns, values).coef
    sizes = np.abs(errors - np.median(errors))
    near = sizes <= limit(survey.size, survey.size / 2) * np.median(sizes) / NORMAL_MAD
    return near if near.sum() > survey.phi.shape[1] + 3 else np.ones(survey.size, bool)


def _borne_out(survey: Survey, trusted: Mask) -> Mask:
    """Rows that agree with their replicates, in a set that is mostly not trusted: the model misses that set.

    Copies of one reading bear nothing out. Nor does an unusually small set, whose input may be a code.
    """
    keys, sets, sizes = np.unique(survey.keys, return_inverse=True, return_counts=True)
    found, usual = np.zeros(survey.size, bool), np.median(sizes)
    if keys.size > SETS or usual < 2:
        return found
    for missed in np.flatnonzero((2 * np.bincount(sets, trusted) <= sizes) & (2 * sizes >= usual)):
        own = survey.take(members := sets == missed)
        gaps = np.abs(own.residuals - np.median(own.residuals)) * own.roots
        if np.ptp(own.y) and np.count_nonzero(~trusted[members]) > 1:
            found[members] = gaps <= limit(survey.size, own.size) * np.median(gaps) / NORMAL_MAD
    return found
