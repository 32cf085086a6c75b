"""Which of a fit's assumptions its residuals contradict: the shape, one spread, or independence.

Each fault mimics the others. So the shape is tested under the spread and the correlation that were found,
and those two on the residuals from the bend.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.inference.diagnostics.pattern import LEAST_SHARE, Pattern
from phifit.inference.diagnostics.regression import ranks, regress, standardised
from phifit.inference.diagnostics.shape import Bend, Curve, find_bend
from phifit.inference.diagnostics.spread import (
    Spread,
    Unevenness,
    find_unevenness,
    leverage_inflation,
    skew_inflation,
)
from phifit.inference.diagnostics.survey import Survey
from phifit.inference.distributions import chi2_tail, t_tail
from phifit.linalg.whitening import triangular
from phifit.objective.problem import Loss

#: The level of each test. What is estimated on the way must leave the rate of false alarms below 2%.
LEVEL = 0.006
#: Among many rows any flaw is significant. It must also matter: a spread by its correlation with the
#: residuals' sizes, and serial correlation by its size.
LEAST_STRENGTH, LEAST_CORRELATION = 0.08, 0.1
#: The level at which a finding is confirmed by a second test.
CONFIRMED = 0.03
#: Rows are sorted by a column if this share of its steps go one way.
SORTED = 0.9
SERIAL_ROWS = 10
#: The share of the residuals' squares from which a bend is nearly all there is.
NEARLY_ALL = 0.8
#: Errors are lopsided from this `skew_inflation`.
LOPSIDED = 1.2
_CORRELATIONS = np.tanh(np.linspace(0, 3, 13))


class Serial(NamedTuple):
    """The correlation of neighbouring residuals."""

    correlation: float
    p_value: float


class Findings(NamedTuple):
    """None where the assumption stands. `spread` is the form that was fitted to any unevenness."""

    bend: Bend | None = None
    unevenness: Unevenness | None = None
    serial: Serial | None = None
    spread: Spread | None = None


def examine(distinct: Survey, whole: Survey, pattern: Pattern, loss: Loss, *, ordered: bool) -> Findings:
    """`distinct` is the `whole` without its copies.

    Serial correlation is looked for if the rows are `ordered`: by their times, or else as they came.
    """
    survey = _in_order(distinct.take(np.isin(distinct.positions, pattern.trusted)))
    bend, uneven, serial = pattern.bends[0] if pattern.bends else None, pattern.unevenness, None
    timed = bool(np.ptp(survey.times))
    if ordered and survey.size >= SERIAL_ROWS and (timed or not _is_sorted_by_y(survey)):
        bend, serial = _bend_or_serial(survey, pattern, timed)
        if not serial and distinct is not whole:
            serial = _among_copies(_in_order(whole), pattern)
    if uneven and uneven.p_value < LEVEL:
        uneven = _retested(uneven, survey, pattern, serial)
    if bend and not (
        bend.p_value < LEVEL and bend.share > LEAST_SHARE and _binds(bend, survey, pattern, loss)
    ):
        bend = None
    return Findings(
        bend,
        uneven if uneven and uneven.p_value < LEVEL and uneven.strength > LEAST_STRENGTH else None,
        serial if serial and serial.correlation > LEAST_CORRELATION else None,
        pattern.spread,
    )


def _in_order(survey: Survey) -> Survey:
    """By time. Rows that have none stay as they came."""
    return survey.take(np.argsort(survey.times, kind="stable")) if survey.times.any() else survey


def _among_copies(survey: Survey, pattern: Pattern) -> Serial | None:
    """Copies that follow each other, as where a value is held, are correlated in themselves."""
    roots = pattern.roots(survey)
    found = _serial(pattern.columns(survey) * roots[:, None], survey.residuals * roots)
    return found if found.p_value < LEVEL else None


def _retested(
    uneven: Unevenness, survey: Survey, pattern: Pattern, serial: Serial | None
) -> Unevenness | None:
    """Weights from a spread deepen it, above all with correlated or lopsided errors, or many axes."""
    from scipy.special import ndtr, ndtri

    inflation = skew_inflation(pattern.errors(survey)[0])
    chosen = uneven.axis is None or (survey.axes.shape[1] > 2 and uneven.p_value > LEVEL**2)
    if serial or chosen or inflation > LOPSIDED:
        survey, errors = Pattern.fitted(survey, pattern.bends, None).scatter(survey)
        errors = _innovations(serial.correlation, 1.0, errors[:, None])[:, 0] if serial else errors
        if (found := find_unevenness(survey, errors - np.median(errors))) is None:
            return None
        # Innovations jump where one series ends and the next begins, which blurs the spread's form.
        uneven = uneven._replace(p_value=found.p_value, strength=found.strength) if serial else found
    columns = pattern.columns(survey) * survey.roots[:, None]
    inflation *= leverage_inflation(uneven, survey, columns @ regress(columns, survey.residuals).whiten)
    return uneven._replace(p_value=float(2 * ndtr(ndtri(min(uneven.p_value, 1.0) / 2) / np.sqrt(inflation))))


def _bend_or_serial(survey: Survey, pattern: Pattern, timed: bool) -> tuple[Bend | None, Serial | None]:
    """Along the order of the rows a bend looks like drift, and a drift like a bend."""
    bend, roots = pattern.bends[0] if pattern.bends else None, pattern.roots(survey)[:, None]
    values, base, columns = (
        survey.residuals * roots[:, 0],
        survey.phi * roots,
        pattern.columns(survey) * roots,
    )
    if (serial := _serial(base, values)).p_value > LEVEL:
        return bend, None
    if bend is None:
        return None, serial
    beside = _serial(columns, values)
    if beside.p_value > (0.5 if timed else CONFIRMED) and _beats_drift(base, columns, values):
        return bend, None
    # A chosen curve takes up some drift, so the correlation is that without it, unless the curve does better.
    correlation = _highest_correlation(columns if _beats_drift(base, columns, values) else base, values)
    again = find_bend(survey, survey.phi, partial(_innovations, correlation, roots))
    if again is None or again.p_value > LEVEL / 2:
        return None, serial
    # What a curve leaves of a bend is smooth too. Along its axis, that could be all of a small remainder.
    remainder = bend.share > NEARLY_ALL and not timed and _follows(bend, survey)
    return bend, beside if beside.p_value < LEVEL / 10 and not remainder else None


def _beats_drift(base: Floats, columns: Floats, values: Floats) -> bool:
    """Whether the curve with independent errors has a lower BIC than no curve with AR(1) errors."""
    fits, start, n = regress(columns, values), base.shape[1], values.size
    errors = values - base @ regress(base, values).coef
    drift = regress(errors[:-1, None], errors[1:]).rss[-1] / (n - 1 - fits.used[start])
    bent = fits.rss[-1] / (n - fits.used[-1])
    return bool(bent < drift * n ** ((1 - fits.used[-1] + fits.used[start]) / n))


def _serial(columns: Floats, values: Floats) -> Serial:
    """Against the mean that fitting these columns gives to independent errors, as in Durbin and Watson."""
    fit = regress(columns, values)
    errors, frame, df = values - columns @ fit.coef, columns @ fit.whiten, values.size - fit.used[-1]
    correlation = float(errors[1:] @ errors[:-1] / (errors @ errors or 1.0))
    excess = min(correlation + float((frame[1:] * frame[:-1]).sum()) / df, 0.999)
    t = excess * np.sqrt(df / (1 - excess**2)) if excess > 0 else 0.0
    return Serial(correlation, float(t_tail(t, df)) / 2)


def _highest_correlation(columns: Floats, values: Floats) -> float:
    """The highest AR(1) coefficient that the restricted likelihood finds plausible."""
    plain, deviances = regress(columns, values), []
    both = np.column_stack([(columns @ plain.whiten)[:, np.diff(plain.used) > 0.5], values])
    for correlation in _CORRELATIONS:
        whitened = _innovations(correlation, 1.0, both)
        logs = 2 * np.log(np.abs(triangular(whitened).diagonal()) + np.finfo(float).tiny)
        deviances.append(
            (len(both) - logs.size + 1) * logs[-1] + logs[:-1].sum() - np.log(1 - correlation**2)
        )
    return float(_CORRELATIONS[np.array(deviances) <= min(deviances) + 2].max())


def _innovations(correlation: float, roots: Floats | float, columns: Floats) -> Floats:
    """Prais and Winsten's transformation."""
    scaled = columns * roots
    return np.vstack([np.sqrt(1 - correlation**2) * scaled[:1], scaled[1:] - correlation * scaled[:-1]])


def _binds(bend: Bend, survey: Survey, pattern: Pattern, loss: Loss) -> bool:
    """Whether the loss's own scores show the bend, with those of a cluster taken together.

    The bend was found in the mean of independent rows. Where the spread varies, a quantile can be straight
    though the mean is not.
    """
    _, cluster = np.unique(survey.clusters, return_inverse=True)
    roots = pattern.roots(survey)[:, None]
    base, values = survey.phi * roots, survey.residuals * roots[:, 0]
    both = np.hstack([base, bend.terms.columns(survey) * roots])
    fit = regress(both, values)
    central = loss.has_scale or (loss.level == 0.5 and not _is_skewed(values - both @ fit.coef))
    if not cluster.any() and (central or pattern.spread is None):
        return True
    scores = values if loss.has_scale else loss.score(values / np.abs(values).max(), 1.0, 1.0)
    scores = scores - base @ regress(base, scores).coef
    shapes = both @ fit.whiten[:, base.shape[1] :][:, np.diff(fit.used[base.shape[1] :]) > 0.5]
    if not cluster.any():
        products = shapes @ (values @ shapes) * scores
        return (
            bool(products.sum() > 0) and chi2_tail(products.sum() ** 2 / (products @ products), 1) < CONFIRMED
        )
    sums = np.column_stack([np.bincount(cluster, shape * scores) for shape in shapes.T])
    return (
        chi2_tail(len(sums) - regress(sums.astype(float), np.ones(len(sums))).rss[-1], sums.shape[1])
        < LEVEL / 2
    )


def _is_skewed(errors: Floats) -> bool:
    return bool(np.mean(standardised(errors) ** 3) ** 2 * errors.size / 6 > 4)


def _follows(bend: Bend, survey: Survey) -> bool:
    """Whether neighbouring rows are neighbours along the bend too."""
    along = standardised(
        ranks(survey.axes[:, bend.terms.axis] if isinstance(bend.terms, Curve) else survey.keys)
    )
    return bool(along[1:] @ along[:-1] > along.size / 2)


def _is_sorted_by_y(survey: Survey) -> bool:
    """Throughout, or among rows that share an input. An order that an input explains does not count."""
    steps = np.diff(survey.y)
    moves = np.diff(np.column_stack([survey.axes[:, :-1], survey.keys]), axis=0)
    if _one_way(steps):
        ordered = any((move > 0).all() or (move < 0).all() for move in moves.T)
        return not ordered and not _drifts_beside_y(survey)
    still: Mask = moves == 0
    return any(2 * one.sum() >= one.size and _one_way(steps[one]) for one in still.T)


def _drifts_beside_y(survey: Survey) -> bool:
    """As in a series that grows. Sorting would leave the residuals independent, given y."""
    u = standardised(survey.y)
    columns = np.column_stack([np.vander(u, 4), np.vander(ranks(u), 6)[:, :-1]])
    if survey.size < 3 * columns.shape[1]:
        return False
    serial = _serial(columns * survey.roots[:, None], survey.residuals * survey.roots)
    return serial.p_value < LEVEL**2 and serial.correlation > 0.5


def _one_way(steps: Floats) -> bool:
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(up, down) >= SORTED * (up + down))
