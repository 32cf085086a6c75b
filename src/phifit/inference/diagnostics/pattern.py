"""The one bend and the one spread that best describe a survey without its outliers.

A bend and a varying spread each mimic the other, so they are fitted in turn.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.diagnostics.regression import Regression, regress
from phifit.inference.diagnostics.shape import Bend, find_bend
from phifit.inference.diagnostics.spread import HIGH_LEVERAGE, Spread, Unevenness, find_unevenness, fit_spread
from phifit.inference.diagnostics.survey import Survey

#: A pattern is allowed for on far less evidence than it is spoken of: a needless one costs little power.
BEND_LEVEL, SPREAD_LEVEL, SPREAD_GAIN = 0.05, 0.3, 5.0
#: The share of its degrees of freedom that a test keeps once the spread's form has been chosen from the data.
CHOSEN = 0.7
#: The most bends, and the rounds of the fitting in turn.
BENDS, TURNS = 3, 3
#: Among more rows than this, the bends come first and are chosen just once under the spread.
MANY_ROWS = 300
#: Weights that change by a smaller share than this have settled.
SETTLED = 0.3
#: A curve only approximates the bend, so residuals below this share of the bend's size count for nothing.
CURVE_ERROR = 0.01
#: Squares below this share of others are rounding.
ROUNDING = 1e-12
#: A bend that holds no more than this share of the residuals' squares does not matter.
LEAST_SHARE = 0.01
#: The residual degrees of freedom that a pattern needs, and those from which it `is_settled`.
LEAST_DF, SETTLING_DF = 4, 50


@dataclass(frozen=True, eq=False)
class Pattern:
    """Weighted least squares of the trusted rows' residuals on Φ and the `bends`.

    `trusted` holds their positions. `unevenness` is the evidence for `spread`, which is None if that is weak.
    """

    bends: tuple[Bend, ...]
    spread: Spread | None
    fit: Regression
    trusted: Ints
    unevenness: Unevenness | None = None
    floor: float = 0.0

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
    def is_faint(self) -> bool:
        return self.spread is None and all(bend.share <= LEAST_SHARE for bend in self.bends)

    @property
    def is_settled(self) -> bool:
        """Whether the rows are too many for one to hide a bend or a spread that would accuse it."""
        return self.df > SETTLING_DF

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

    def scatter(self, survey: Survey) -> tuple[Survey, Floats]:
        """The rows that say something of the spread, and their residuals corrected for leverage.

        One that the fit runs through says nothing, though its copies may share the leverage.
        """
        errors, leverages = self.errors(survey)
        known = (leverages < HIGH_LEVERAGE) & (np.square(errors) > ROUNDING * self.variance)
        errors = (errors * survey.roots / self.roots(survey))[known]
        return survey.take(known), errors / np.sqrt(1 - leverages[known])

    def scores(self, survey: Survey, inside: Mask) -> Floats:
        """Each row's studentised residual. Those `inside` are among the trusted."""
        errors, leverages = self.errors(survey)
        return errors / np.sqrt(self.variance * np.where(inside, (1 - leverages).clip(1e-9), 1 + leverages))


def learn_pattern(whole: Survey, trusted: Mask) -> Pattern | None:
    """None if the `trusted` rows are too few, or leave no residuals."""
    survey = whole.take(trusted)
    plain = Pattern.fitted(survey, (), None)
    if plain.df < LEAST_DF - 0.5 or not plain.fit.rss[-1] > ROUNDING * plain.fit.rss[0]:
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
        rest, errors = pattern.scatter(survey)
        uneven = find_unevenness(rest, errors) if pattern.variance > pattern.floor else None
        level = SPREAD_LEVEL if survey.size <= MANY_ROWS else BEND_LEVEL
        if uneven is None or uneven.p_value > level or turn == turns:
            break
        if (spread := fit_spread(rest, errors, uneven.direction, whole)).gain < SPREAD_GAIN:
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
