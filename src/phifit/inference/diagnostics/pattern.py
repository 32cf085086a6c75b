"""The level and the spread of a row's neighbours, learnt from a survey without its outliers.

A bend and a varying spread each mimic the other, so they are fitted in turn. The rows to trust are found
by a forward search: a row that was left out comes back once the pattern of the others reaches it.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.diagnostics.regression import Regression, regress
from phifit.inference.diagnostics.shape import Bend, find_bend
from phifit.inference.diagnostics.spread import HIGH_LEVERAGE, Spread, Unevenness, find_unevenness, fit_spread
from phifit.inference.diagnostics.survey import Survey
from phifit.rows.residuals import NORMAL_MAD

#: Bonferroni's level. The rest of 5% is kept for the alarms that come of leaving out several clean rows.
FALSE_ALARMS = 0.045
#: A pattern is allowed for on far less evidence than it is spoken of: a needless one costs little power.
BEND_LEVEL, SPREAD_LEVEL, SPREAD_GAIN = 0.05, 0.3, 5.0
#: A spread with less gain than that, but this much, can excuse a row though not accuse one.
HINT_GAIN = 1.5
#: The share of its degrees of freedom that a test keeps once the spread's form has been chosen from the data.
CHOSEN = 0.7
#: The most bends, and the rounds of the search and of the fitting in turn.
BENDS, ROUNDS, TURNS = 3, 12, 3
#: Among more rows than this, the bends come first and are chosen just once under the spread.
MANY_ROWS = 300
#: A change of this share of the trusted rows is no cause to choose the pattern's form again.
FEW_CHANGED = 0.015
#: Weights that change by a smaller share than this have settled.
SETTLED = 0.3
#: A curve only approximates the bend, so residuals below this share of the bend's size count for nothing.
CURVE_ERROR = 0.01
#: The residual degrees of freedom that a pattern needs.
LEAST_DF = 4
#: This many rows that were left out may only be the far end of a pattern. It must then join them to the
#: others with no gap above this share of the range.
TOGETHER, GAP = 2, 0.35
#: The levels at which a pattern may take in such rows. A spread has passed a second test, of its gain.
SURE_BEND, SURE_SPREAD = 1e-3, 0.03
#: The same gap for the log of the spread, which standards that each double the last cross in a few steps.
SPREAD_GAP = 0.5


@dataclass(frozen=True, eq=False)
class Pattern:
    """Weighted least squares of the trusted rows' residuals on Φ and the `bends`.

    `trusted` holds their positions. `unevenness` is the evidence for `spread`, which is None if that is weak.
    `hint` is then the same pattern with that weak spread, if there is any.
    """

    bends: tuple[Bend, ...]
    spread: Spread | None
    fit: Regression
    trusted: Ints
    unevenness: Unevenness | None = None
    floor: float = 0.0
    hint: "Pattern | None" = None

    @classmethod
    def fitted(cls, survey: Survey, bends: tuple[Bend, ...], spread: Spread | None) -> "Pattern":
        roots = _roots(spread, survey)
        fit = regress(_columns(bends, survey) * roots[:, None], survey.residuals * roots)
        missed = fit.rss[survey.phi.shape[1]] - fit.rss[-1]
        return cls(bends, spread, fit, survey.positions, floor=CURVE_ERROR**2 * missed / survey.size)

    @property
    def is_plain(self) -> bool:
        return not self.bends and self.spread is None

    @property
    def is_sure(self) -> bool:
        spread = self.spread and self.unevenness and self.unevenness.p_value < SURE_SPREAD
        return bool(spread) or any(bend.p_value < SURE_BEND for bend in self.bends)

    @property
    def df(self) -> float:
        return float(self.trusted.size - self.fit.used[-1])

    @property
    def variance(self) -> float:
        return float(self.fit.rss[-1]) / self.df

    def columns(self, survey: Survey) -> Floats:
        return _columns(self.bends, survey)

    def roots(self, survey: Survey) -> Floats:
        """The factors that give every row's error the same spread."""
        return _roots(self.spread, survey)

    def errors(self, survey: Survey) -> tuple[Floats, Floats]:
        """Each row's residual from the pattern, times `roots`; and its leverage."""
        columns, roots = self.columns(survey), self.roots(survey)
        return (survey.residuals - columns @ self.fit.coef) * roots, self.fit.leverages(columns) * roots**2

    def scores(self, survey: Survey) -> tuple[Floats, Floats]:
        """Each row's t residual from the other trusted rows, and its degrees of freedom."""
        errors, leverages = self.errors(survey)
        inside = np.isin(survey.positions, self.trusted)
        free = np.where(inside, np.maximum(1 - leverages, 1e-9), 1 + leverages)
        df: Floats = self.df - inside.astype(float)
        variances = np.maximum(self.fit.rss[-1] - inside * np.square(errors) / free, 0.0) / df
        scores = errors / np.sqrt(variances * free + self.floor + np.finfo(float).tiny)
        if self.spread is not None:
            df = np.clip(
                CHOSEN * self.spread.df(survey) * df / self.trusted.size, np.minimum(df, LEAST_DF), df
            )
        return np.where(inside & (leverages > 1 - 1e-6), 0.0, scores), df

    def flags(self, survey: Survey, n: float) -> Mask:
        """Which rows are further out than any of n should be."""
        scores, df = self.scores(survey)
        far = np.abs(scores) > limit(n, inf)
        far[far] = np.abs(scores[far]) > limit(n, df[far])
        return far & self.hint.flags(survey, n) if self.hint and far.any() else far


def limit(n: float, df: float | Floats, level: float = FALSE_ALARMS) -> Any:
    """The |t| that any of n rows passes with a chance of at most `level`."""
    from scipy.special import stdtrit

    return -stdtrit(np.minimum(df, 1e18), level / (2 * max(n, 1.0)))


def near_rows(survey: Survey) -> Mask:
    """A first guess at the rows to trust: those that are not far out among the residuals."""
    columns, values = survey.phi * survey.roots[:, None], survey.residuals * survey.roots
    errors = values - columns @ regress(columns, values).coef
    sizes = np.abs(errors - np.median(errors))
    near = sizes <= limit(survey.size, survey.size / 2) * np.median(sizes) / NORMAL_MAD
    return near if near.sum() > survey.phi.shape[1] + 3 else np.ones(survey.size, bool)


def learn_pattern(survey: Survey, trusted: Mask, *, settled: bool = False) -> Pattern | None:
    """`trusted` is a first guess, unless `settled`. None if those rows are too few, or leave no residuals."""
    if (pattern := _fit(survey.take(trusted), survey)) is None or settled:
        return pattern
    if np.count_nonzero(~trusted) >= max(TOGETHER, FEW_CHANGED * survey.size * (not pattern.is_plain)):
        if _is_overstretched(pattern, survey, trusted):
            pattern = Pattern.fitted(survey.take(trusted), (), None)
        if joined := _continued(survey, trusted, pattern):
            pattern, trusted = joined, np.ones(survey.size, bool)
    doubted = np.zeros(survey.size, bool)
    for _ in range(0 if pattern.is_plain else ROUNDS):
        # A row among the trusted draws the pattern to itself, so a doubtful one is judged once from outside.
        doubts = trusted & ~doubted & (np.abs(pattern.scores(survey)[0]) > limit(survey.size, inf, 0.2))
        following = ~doubts & ~pattern.flags(survey, survey.size)
        changed, near = np.mean(following != trusted), survey.take(following)
        if not changed:
            break
        if changed < FEW_CHANGED and survey.size > MANY_ROWS:
            # The doubtful among so many rows hardly draw the pattern, and it is narrowed by their absence.
            near = survey.take(~pattern.flags(survey, survey.size))
            return replace(Pattern.fitted(near, pattern.bends, pattern.spread), unevenness=pattern.unevenness)
        if (refit := _fit(near, survey)) is None:
            break
        pattern, trusted, doubted = refit, following, doubted | doubts
    return pattern


def _continued(survey: Survey, trusted: Mask, pattern: Pattern) -> Pattern | None:
    """The pattern of all rows, if that is likelier than some being outliers: a plateau, or a wide end."""
    joined = _fit(survey, survey)
    if joined is None:
        return None
    if any(_has_gap(bend.along(survey), trusted) for bend in joined.bends):
        joined = replace(Pattern.fitted(survey, (), joined.spread), unevenness=joined.unevenness)
    steps = np.diff(np.sort(np.log(survey.roots / joined.roots(survey))))
    if not joined.is_sure or (joined.spread and steps.max() > SPREAD_GAP * steps.sum()):
        return None
    # The rival takes the rows left out as a random few, scattered or in a cluster of their own.
    apart, share = survey.take(~trusted), np.mean(~trusted)
    sizes = pattern.errors(apart)[0] * apart.roots / pattern.roots(apart)
    usual = pattern.variance * np.mean(np.square(apart.roots / pattern.roots(apart)))
    centred = apart.size * np.log(np.var(sizes, ddof=1) + usual) + 2 * np.log(survey.size)
    own = min(apart.size * np.log(np.mean(np.square(sizes))), centred) - 2 * np.log(apart.roots).sum()
    choice = -2 * survey.size * (share * np.log(share) + (1 - share) * np.log1p(-share))
    rival = _criterion(survey.take(trusted), pattern) + own + choice
    return joined if _criterion(survey, joined) < rival else None


def _is_overstretched(pattern: Pattern, survey: Survey, trusted: Mask) -> bool:
    """Whether it would reach across a gap, though it is in doubt without the row that has most say in it."""
    parts: list[Bend | Spread] = [*pattern.bends, *filter(None, [pattern.spread])]
    if not any(_has_gap(part.along(survey), trusted) for part in parts):
        return False
    inside = survey.take(trusted)
    refit = _fit(inside.take(np.arange(inside.size) != pattern.errors(inside)[1].argmax()), survey)
    return refit is None or not refit.is_sure


def _has_gap(along: Floats, trusted: Mask) -> bool:
    """Whether an empty stretch of an axis parts some rows that were left out from the bulk."""
    low, middle, high = np.quantile(along[trusted], [0.05, 0.5, 0.95], method="nearest")
    between = (along >= min(along[~trusted].min(), middle)) & (along <= max(along[~trusted].max(), middle))
    return bool(np.diff(np.sort(along[between])).max(initial=0.0) > GAP * (high - low))


def _fit(survey: Survey, whole: Survey) -> Pattern | None:
    plain = Pattern.fitted(survey, (), None)
    if plain.df < LEAST_DF - 0.5 or not plain.fit.rss[-1] > 1e-12 * plain.fit.rss[0]:
        return None
    bent = _with_bends(survey, plain)
    # A varying spread makes false bends and a bend a false spread, so each has its turn to come first.
    found = [
        _in_turn(survey, whole, start)
        for start in ([bent, plain] if bent.bends and survey.size <= MANY_ROWS else [bent])
    ]
    return min(found, key=partial(_criterion, survey)) if found[1:] else found[0]


def _in_turn(survey: Survey, whole: Survey, pattern: Pattern) -> Pattern:
    turns = TURNS - (survey.size > MANY_ROWS)
    for turn in range(turns + 1):
        errors, leverages = pattern.errors(survey)
        known = leverages < HIGH_LEVERAGE
        errors = (errors * survey.roots / pattern.roots(survey))[known] / np.sqrt(1 - leverages[known])
        rest = survey.take(known)
        uneven = find_unevenness(rest, errors) if pattern.variance > pattern.floor else None
        if uneven is None or uneven.p_value > SPREAD_LEVEL or turn == turns:
            break
        if (spread := fit_spread(rest, errors, uneven.direction, whole)).gain < SPREAD_GAIN:
            hinted = spread.gain > HINT_GAIN and pattern.spread is None
            pattern = replace(pattern, hint=Pattern.fitted(survey, pattern.bends, spread) if hinted else None)
            break
        before, chosen = pattern.roots(survey), turn and survey.size > MANY_ROWS
        pattern = Pattern.fitted(survey, pattern.bends if chosen else (), spread)
        pattern = pattern if chosen else _with_bends(survey, pattern)
        if np.ptp(np.log(pattern.roots(survey) / before)) < SETTLED:
            break
    return replace(pattern, unevenness=uneven)


def _with_bends(survey: Survey, pattern: Pattern) -> Pattern:
    """A pattern of this survey that has no bends, with those that it needs."""
    spread = pattern.spread
    whitener, trust = partial(np.multiply, _roots(spread, survey)[:, None]), CHOSEN / 2 if spread else 1.0
    for _ in range(min(BENDS, max(survey.axes.shape[1] - 1, 1))):
        bend = find_bend(survey, pattern.columns(survey), whitener, trust, pattern.fit)
        if bend is None or bend.p_value > BEND_LEVEL:
            break
        pattern = Pattern.fitted(survey, (*pattern.bends, bend), spread)
    return pattern


def _criterion(survey: Survey, pattern: Pattern) -> float:
    """BIC, with two parameters for a spread."""
    n, parameters = survey.size, pattern.fit.used[-1] + 2 * (pattern.spread is not None)
    deviance = n * np.log(pattern.variance + pattern.floor) - 2 * np.log(pattern.roots(survey)).sum()
    return float(deviance + parameters * np.log(n))


def _columns(bends: tuple[Bend, ...], survey: Survey) -> Floats:
    return np.hstack([survey.phi, *(bend.terms.columns(survey) for bend in bends)]) if bends else survey.phi


def _roots(spread: Spread | None, survey: Survey) -> Floats:
    return survey.roots if spread is None else survey.roots / spread.sizes(survey)
