"""The smoothness of every `s()` at given knots, under any loss."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg import rq, solve_triangular

from phifit.arrays import Floats
from phifit.bases.smooth import Smooth
from phifit.design.restrictions import BlockPenalty
from phifit.linalg.penalised import LIFT, RIGID, Squares
from phifit.linalg.whitening import scaled
from phifit.losses.huber import Huber
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.residuals import NORMAL_MAD, residual_sizes, row_counts
from phifit.rows.rows import Rows
from phifit.smooths.curve import Curve
from phifit.smooths.lines import Lines
from phifit.smooths.pseudo_response import Scores, loss_total
from phifit.smooths.reml import Choice, Prior, Reml
from phifit.smooths.residuals import Span, watched
from phifit.smooths.scale_floor import ScaleFloor
from phifit.solvers.least_squares.penalised import residual_products
from phifit.solvers.least_squares.plain import CANCELLATION, require_finite

#: A penalty varies along a curve that uses so many degrees of freedom, if that gains so much log-likelihood.
_WIGGLY, _WORTHWHILE = 2.5, 6.0
#: The log strength at which a curve uses most of its columns.
_FAINT = -8.0
#: The parameters near which a few cycles on few rows have their peak, and the log-likelihood by which
#: that must be the higher.
_ROUGH, _HIGHER = (-6.0, 2.0), 2.0
#: The degrees of freedom that it must leave for the errors.
_SPARE = 3.0
#: A robust loss looks for that peak without the rows that lie beyond so many scales.
_TRIMMED = 4.0
#: The share of the error in cross-validation, and of the rows, that such a curve must stay below.
_CLEARLY = 0.7
#: Errors below this share of the spread of y are rounding, which no penalty should be fitted to.
_ROUNDING = 1e-11
#: The robust start discounts residuals beyond so many scales, until the scale falls by less than this share.
_CORNER, _STEADY = 1.345, 0.1
#: A step of the pseudo-response is done once it is this share of a standard error for each degree of freedom.
_STILL, _MAX_STEPS = 0.25, 30
#: The steps after which each is followed by one of reweighting.
_CRAWLING = 4
#: The halvings of the corner that take reweighting near to a quantile curve, and its level's 2τ − 1.
_QUANTILE_STEPS, _TILT = 6, 0.5
#: A quantile keeps its own prior if that gains so much log-likelihood over the centre's, or uses so many
#: times the degrees of freedom, as for a wave that `roughen` found against the likelihood.
_TELLING, _FREER = 4.0, 2.0


class Run(NamedTuple):
    """The columns of one curve: of a smooth, or of one of its levels."""

    curve: Curve
    basis: Smooth
    columns: range


class Smoothing:
    """`choice` is for least squares on the pseudo-response, whose loss has this mean `curvature`.

    The rows at the positions `without` have no say in it.
    """

    choice: Choice
    scores: Scores | None

    def __init__(
        self, rows: Rows, runs: list[Run], loss: Loss, span: Span, without: Collection[int] = ()
    ) -> None:
        self.rows, self.runs, self.loss = rows, runs, loss
        self._heard = rows.mapped(partial(_without, list(without))) if without else rows
        self.gram = require_finite(self._heard.sweep(Block.weighted_gram), rows)
        self.sample, lines = (
            _without(list(without), watched(rows, span)),
            [(run.columns, run.basis.lines()) for run in runs],
        )
        self.lines = Lines.of(self.gram[:-1, :-1], rows.basis.design, lines)
        #: The smoothing under Huber's loss, by `n`. Copies share it.
        self._centres: dict[float, Smoothing] = {}

    def under(self, loss: Loss, coef: Floats | None = None) -> "Smoothing":
        """For another loss, at the same knots. One that is not convex goes on from `coef`, or this fit."""
        other = copy(self)
        other.loss, other.priors = loss, list(self.priors)
        if not loss.convex:
            reml = self._reml()
            other._iterate(reml, self.choice.fit.coef if coef is None else coef)
            if coef is None and other.scores and self.sample.size == self._heard.totals.size:
                rival = other._from_quantile(reml, self.choice.fit.coef, other.scores.scale)
                if rival.scores and rival.scores.scale < other.scores.scale / 2:
                    return rival
            return other
        other.choose(self.n)
        other.vary()
        return other

    @property
    def df(self) -> float:
        free = self.rows.width - self.lines.repeated - sum(len(prior.contrasts) for prior in self.priors)
        return free + sum(self.choice.used)

    @property
    def scale(self) -> float:
        return sqrt(self.squares.at(self.choice.fit.coef) / max(self.n - self.df, 1.0))

    @property
    def spread(self) -> float:
        """The scale of a row of average weight."""
        return self.scale * sqrt(self.rows.totals.n / self.rows.totals.total_weight)

    @property
    def floor(self) -> ScaleFloor:
        """A curve with most of the rows' degrees of freedom leaves residuals far below the noise.

        At their scale, giving up rows would be cheaper than the penalty, which itself shows the noise: by
        REML's equations it is one variance for each degree of freedom that it leaves.
        """
        if self.scores is None or 2 * self.df <= self.n:
            return self._floor
        penalty = max(self.choice.fit.value - self.squares.at(self.choice.fit.coef), 0.0)
        return replace(self._floor, least=sqrt(penalty / max(sum(self.choice.used), 1.0)))

    @cached_property
    def _floor(self) -> ScaleFloor:
        curves = dict.fromkeys(run.curve for run in self.runs)
        return ScaleFloor.of(self.sample, (x for curve in curves for x in curve.values(self.sample.chunk)))

    def choose(self, n: float) -> None:
        """For rows that are worth `n` independent ones."""
        self.squares, self.curvature, self.scores = Squares.of(self.gram), 1.0, None
        self.priors = [self._prior(run, varying=False) for run in self.runs]
        self.n, thetas = n, [np.zeros(len(prior.precision)) for prior in self.priors]
        reml = self._reml()
        if self.loss.quadratic or not self.loss.additive:
            self.choice = reml.minimum(self.squares, thetas)
            if self.gram[-1, -1] > CANCELLATION * self.choice.fit.value:
                self._refine()
                self.choice = reml.minimum(self.squares, self.choice.thetas)
            self._cross_ridge(reml, self.squares)
            return
        self.choice = reml.minimum(self.squares, thetas, steps=0)
        coef = self._resistant(reml) if self.loss.bounded_score else self.choice.fit.coef
        self._iterate(reml, coef)
        squares = self.squares
        if self.scores and self.loss.bounded_score:
            # A clipped outlier is still as large as a wave that was taken for noise.
            trimmed = partial(_trimmed_gram, self.choice.fit.coef, _TRIMMED * self.scores.scale)
            squares = Squares.of(self._heard.sweep(trimmed))
        if self._cross_ridge(reml, squares):
            self._iterate(reml, self.choice.fit.coef)

    def _cross_ridge(self, reml: Reml, squares: Squares) -> bool:
        """Move each curve to a rougher peak of the likelihood, if that is higher; and say whether any moved.

        A few cycles on few rows pass for noise at the starting strength, from which the steps lead to a line.
        """
        first = self.choice
        for curve in dict.fromkeys(run.curve for run in self.runs if not run.curve.is_surface):
            before, own = self.choice, [run.curve is curve for run in self.runs]
            stiff = [mine and x[0] > _ROUGH[0] / 2 for mine, x in zip(own, before.thetas, strict=True)]
            if not any(stiff):
                continue
            thetas = [np.array(_ROUGH) if moved else x for moved, x in zip(stiff, before.thetas, strict=True)]
            if reml.criterion(squares, thetas) < reml.criterion(squares, before.thetas) + _HIGHER:
                near, self.choice = (reml.minimum(squares, start) for start in (before.thetas, thetas))
                if self.choice.criterion > near.criterion - _HIGHER or self.df > self.n - _SPARE:
                    self.choice = before
        return self.choice is not first

    def roughen(self, curves: Collection[Curve]) -> None:
        """Take the optimum that lies towards a faint penalty on these curves, if it predicts far better.

        A fast wave can be noise or signal, and the likelihood has a peak for each. With few rows a cycle the
        higher is often that for noise, as the prior expects slow waves to be the larger; so GCV decides.
        """
        pairs = zip(self.runs, self.choice.thetas, strict=True)
        thetas = [np.r_[_FAINT, 0 * theta[1:]] if run.curve in curves else theta for run, theta in pairs]
        reml = self._reml()
        before, error = self.choice, self.scale**2 / max(self.n - self.df, 1.0)
        self.choice = reml.minimum(self.squares, thetas)
        if self.df > _CLEARLY * self.n or self.scale**2 / (self.n - self.df) > _CLEARLY * error:
            self.choice = before
        elif self.scores is not None:
            self._iterate(reml, self.choice.fit.coef)

    def vary(self) -> None:
        """Let the penalty vary along each curve for which the likelihood asks for it."""
        thetas, changed = list(self.choice.thetas), False
        spare = self._reml().spare
        for k, (run, even) in enumerate(zip(self.runs, self.priors, strict=True)):
            if run.curve.is_surface or run.basis.origin is not None or self.choice.used[k] < _WIGGLY:
                continue
            alone, width, prior = (
                self._alone(even, thetas[k]),
                len(run.columns),
                self._prior(run, varying=True),
            )
            both = [Reml([one._replace(columns=np.arange(width))], width, spare + 1) for one in (even, prior)]
            found = both[1].minimum(alone, [np.full(len(prior.precision), thetas[k][0])])
            gain = both[0].minimum(alone, [thetas[k]], steps=0).criterion - found.criterion
            # A shape damps the wiggles that a penalty lets through where it has grown faint by chance.
            if gain > (0.0 if run.basis.shape else _WORTHWHILE):
                self.priors[k], thetas[k], changed = prior, found.thetas[0], True
        if changed:
            reml = self._reml()
            self.choice = reml.minimum(self.squares, thetas)
            if self.scores is not None:
                self._iterate(reml, self.choice.fit.coef)
        if self.scores is not None and self.loss.bounded_score and self.loss.level != 0.5:
            self._follow_centre()

    def _follow_centre(self) -> None:
        """Give a quantile's curves the priors of the centre's, unless its own rows clearly prefer others.

        Rows on its crowded side score 1 − τ however far off they are. So its likelihood hardly sees a curve
        that passes far outside all of them, as at a steep end or over a dip, and the centre's does.
        """
        if self.n not in self._centres:
            self._centres[self.n] = self.under(Huber())
        if (centre := self._centres[self.n]).scores is None or not centre.scale * self.scale > 0:
            return
        if collapsed := self.df > max(_CLEARLY * self.n, centre.df) and self.scale < centre.scale:
            # A curve through nearly all rows leaves no residuals to show the noise, and so stays there.
            self.priors, self.choice = list(centre.priors), centre.choice
            self._iterate(self._reml(), centre.choice.fit.coef, steps=1)
        thetas, spare = list(self.choice.thetas), self._reml().spare + 1
        for k, (own, other) in enumerate(zip(self.priors, centre.priors, strict=True)):
            # A strength is the errors' variance over the prior's.
            theta = other.stronger(centre.choice.thetas[k], (self.scale / centre.scale) ** 2)
            alone, width = self._alone(own, thetas[k]), own.columns.size
            both = (
                one._replace(columns=np.arange(width), precision=0 * one.precision) for one in (own, other)
            )
            kept, taken = (
                Reml([one], width, spare).minimum(alone, [at], steps=0)
                for one, at in zip(both, (thetas[k], theta), strict=True)
            )
            alike = taken.criterion - kept.criterion < _TELLING and kept.used[0] < _FREER * taken.used[0]
            if alike or collapsed:
                self.priors[k], thetas[k] = other, theta
        self.choice = self._reml().minimum(self.squares, thetas, steps=0)

    def thin(self) -> bool:
        """Have the curves merge knots that are too close for these penalties; and say whether any did."""
        parts, squares = zip(self.runs, self.priors, self.choice.thetas, strict=True), self.gram.diagonal()
        thinned = [
            run.curve.thin(run.basis, prior.root(x), squares[prior.columns]) for run, prior, x in parts
        ]
        return any(thinned)

    def blocks(self) -> tuple[BlockPenalty, ...]:
        """The penalties beside the mean loss. A minimax fit takes those of least squares."""
        totals = self.rows.totals
        strength = self.curvature / loss_total(self.loss, totals.n, totals.total_weight)
        if not self.loss.additive:
            strength /= residual_sizes(self.choice.fit.coef, self.sample)[0].max() or 1.0
        parts = zip(self.runs, self.priors, self.choice.thetas, strict=True)
        return tuple(BlockPenalty(run.columns, prior.root(theta), strength) for run, prior, theta in parts)

    def pseudo_residuals(self, block: Block) -> Floats:
        """Times their weights."""
        if self.scores is None:
            return scaled(block.residuals(self.choice.fit.coef), block.weights)
        return self.scores.of(block, self.choice.fit.coef)[0] / self.curvature

    def _reml(self) -> Reml:
        return Reml(self.priors, self.rows.width, self.n + self.lines.repeated)

    def _prior(self, run: Run, varying: bool) -> Prior:
        columns = np.array(run.columns)
        prior = run.curve.prior(run.basis, columns, self.gram.diagonal()[columns], varying)
        return prior.with_fixed(pins := self.lines.on(run.columns), np.full(len(pins), RIGID**2))

    def _refine(self) -> None:
        """In a close fit the Gram matrix loses the residuals' squares, so take them from the rows."""
        coef = self.choice.fit.coef
        products, squares = self._heard.sweep(partial(residual_products, coef))
        self.squares = self.squares.about(coef, products, squares + _ROUNDING**2 * self.gram[-1, -1])

    def _least_scale(self, coef: Floats) -> float:
        return self.floor(coef) if self.loss.has_scale and self.loss.bounded_score else 0.0

    def _resistant(self, reml: Reml) -> Floats:
        """A rough fit that wild values have no hold on, by reweighting."""
        coef, scale = self.choice.fit.coef, np.inf
        for _ in range(_MAX_STEPS):
            sizes = residual_sizes(coef, self.sample)[0]
            median = np.quantile(sizes, 0.5, weights=row_counts(self.sample), method="inverted_cdf")
            before, scale = scale, max(float(median) / NORMAL_MAD, self._least_scale(coef))
            if not 0 < scale < (1 - _STEADY) * before:
                break
            coef = self._reweighted(reml, coef, scale)
        return coef

    def _from_quantile(self, reml: Reml, coef: Floats, scale: float) -> "Smoothing":
        """Again from a rough quantile curve, on the side of the convex fit `coef` that has most rows.

        Outliers on one side inflate the scale, and so the penalty. They also hold a median curve wherever
        they are most of a stretch by chance.
        """
        other, most = copy(self), row_counts(self.sample) @ np.sign(self.sample.residuals(coef))
        other.choice = self.choice._replace(thetas=[0 * theta for theta in self.choice.thetas])
        for _ in range(_QUANTILE_STEPS):
            coef = other._reweighted(reml, coef, scale := scale / 2, _TILT * float(np.sign(most)))
        other._iterate(reml, coef)
        return other

    def _reweighted(self, reml: Reml, coef: Floats, scale: float, tilt: float = 0.0) -> Floats:
        gram, used = (
            self._heard.sweep(partial(_discounted_gram, coef, _CORNER * scale, tilt)),
            self.gram.diagonal()[:-1] > 0,
        )
        # Where wild values have moved the fit all rows are discounted, and so must the penalty be.
        share = np.mean(gram.diagonal()[:-1][used] / self.gram.diagonal()[:-1][used])
        return Squares.of(gram).penalised(reml.root(self.choice.thetas) * sqrt(share)).coef

    def _iterate(self, reml: Reml, coef: Floats, steps: int = _MAX_STEPS) -> None:
        """Alternate between the pseudo-response at a fit, and the smoothness and the fit for that."""
        totals, last, damping = self.rows.totals, np.zeros(self.rows.width), 1.0
        triangle = self.squares.triangle[:-1, :-1]
        for number in range(steps):
            df = self.df * self.sample.size / totals.size
            if (scores := Scores.near(self.loss, self.sample, coef, df, self._least_scale(coef))) is None:
                return
            products, squares, curvature = self._heard.sweep(partial(scores.sums, coef))
            if not (curvature > 0 and squares > 0):
                return
            self.scores, self.curvature = scores, curvature / totals.total_weight
            # MM's curvature is about 1 / scale², whose own square may not be a float.
            unit = 1 / self.curvature
            self.squares = self.squares.about(coef, products * unit, squares * unit * unit)
            self.choice = reml.minimum(self.squares, self.choice.thetas, steps=3)
            step = triangle @ (self.choice.fit.coef - coef)
            if step @ step < _STILL**2 * self.df * self.scale**2:
                return
            # Where the loss is far more curved than on average, whole steps overshoot in turn.
            damping = damping / 2 if step @ last < -0.5 * (last @ last) else min(1.2 * damping, 1.0)
            coef, last = coef + damping * (self.choice.fit.coef - coef), step
            if number >= _CRAWLING and self.loss.convex and self.loss.has_scale:
                # A bounded score moves the fit by about a scale a step, and a peak may be many scales off.
                coef, damping = self._reweighted(reml, coef, scores.scale), 1.0

    def _alone(self, prior: Prior, theta: Floats) -> Squares:
        """The squares as a function of one curve's coefficients, with the other penalties as they are."""
        fit = self.choice.fit
        spread, coef = rq(fit.whiten[prior.columns], mode="economic")[0], fit.coef[prior.columns]
        root = prior.root(theta)
        turned, sizes, size = root @ spread, root @ coef, coef.size
        gram = np.empty((size + 1, size + 1))
        gram[:-1, :-1] = (1 + 1e3 * LIFT) * np.eye(size) - turned.T @ turned
        np.fill_diagonal(gram[:-1, :-1], gram.diagonal()[:-1].clip(LIFT))
        gram[-1, :-1], gram[-1, -1] = sizes @ turned, max(fit.value - float(sizes @ sizes), LIFT * fit.value)
        triangle = Squares.of(gram).triangle
        triangle[:-1, :-1] = solve_triangular(spread, triangle[:-1, :-1].T, trans="T", check_finite=False).T
        return Squares(triangle, coef)


def _discounted_gram(coef: Floats, corner: float, tilt: float, block: Block) -> Floats:
    sides = 1 + tilt * np.sign(block.residuals(coef)) if tilt else 1.0
    shares = sides * corner / residual_sizes(coef, block)[0].clip(corner)
    return block.gram(scaled(shares, block.total_weight))


def _trimmed_gram(coef: Floats, reach: float, block: Block) -> Floats:
    within = residual_sizes(coef, block)[0] <= reach
    return block.gram(scaled(within.astype(float), block.total_weight))


def _without(positions: list[int], block: Block) -> Block:
    return block.subset(np.flatnonzero(~np.isin(block.positions(), positions))) if positions else block
