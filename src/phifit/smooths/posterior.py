"""The Bayesian covariance under block penalties, which takes them for a prior (Wahba, 1983; Nychka, 1988).

It is the sandwich A⁻¹·(J + σ²·S)·A⁻¹, where S is the penalty, A adds it to the loss's curvature and J is the
scores' variance. The second part stands for the penalty's bias, so that bands cover along the curve. Under
least squares it is σ²·(ΦᵀWΦ + S)⁻¹.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.inference.errors import known_spread
from phifit.inference.errors.covariance import NO_SPARE_ROWS, method_named
from phifit.inference.errors.sandwich import (
    HC_METHODS,
    RowFunction,
    Sandwich,
    are_dependent,
    least_squares_score,
)
from phifit.inference.steep_ends import Ends, end_root
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.penalised import RIGID, Squares, penalised_whiten
from phifit.linalg.whitening import Whitening, narrowed
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.residuals import root_weights, row_counts
from phifit.smooths.pseudo_response import Scores, loss_total
from phifit.smooths.smoothing import Run
from phifit.solvers.regularise import regulariser_of

METHOD = "Bayesian"
#: Rows within reach of the fit, for each degree of freedom, at which their own curvature counts as the mean.
_ROWS_PER_DF = 8.0
#: A residual below this share of the scale is rounding, whose sign must not decide a score.
_TIED = 1e-8
#: The share of the knots that places an end's pole. It is half a kernel's, since a spline blunts the rise.
_POLE = 0.03


@dataclass(frozen=True, eq=False)
class Posterior:
    """In the units of the Gram matrix: `root` is the penalty's, and whiten·whitenᵀ = (ΦᵀWΦ + rootᵀroot)⁻¹.

    `scores` is None for least squares. `curvature` is the loss's mean one.
    """

    problem: Problem
    gram: Floats
    kept: Mask
    root: Floats
    whiten: Floats
    scores: Scores | None = None
    curvature: float = 1.0

    @classmethod
    def of(
        cls, problem: Problem, gram: Floats, kept: Mask, scores: Scores | None = None, curvature: float = 1.0
    ) -> "Posterior":
        totals, bare = problem.rows.totals, replace(problem, constraints=(), penalty=None)
        total = loss_total(problem.loss, totals.n, totals.total_weight)
        root = regulariser_of(bare, None).quadratic_root() * sqrt(total / curvature)
        return cls(problem, gram, kept, root, penalised_whiten(gram, root, kept), scores, curvature)

    def holding(self, rows: Floats) -> "Posterior":
        """With these combinations of the coefficients held as they are."""
        if not rows.size:
            return self
        sizes = np.sqrt(((rows != 0) * self.gram.diagonal()[:-1]).max(axis=1, keepdims=True))
        root = np.vstack([self.root, rows * (RIGID * sizes.clip(sizes.max() * 1e-6))])
        return replace(self, root=root, whiten=penalised_whiten(self.gram, root, self.kept))

    def shares(self) -> tuple[Floats, Floats]:
        """Each column's part of the trace of the smoother F, and of 2F − F²."""
        smoother = self.whiten @ (self.whiten.T @ self.gram[:-1, :-1])
        return smoother.diagonal(), 2 * smoother.diagonal() - (smoother * smoother.T).sum(axis=1)

    def factor(self, estimate: Estimate, redundant: Ints, null: Floats) -> GramFactorisation:
        """One whose leverages are the smoother's, with these redundant columns beside the solver's."""
        if (own := estimate.factor) is not None and own.null.size:
            null = np.hstack([null, own.null])[:, np.r_[redundant, np.flatnonzero(~own.kept)].argsort()]
        rss = np.array([self.gram[-1, -1]])
        return GramFactorisation(self.gram, self.kept, self.whiten, null, estimate.coef[None], None, rss)

    def ends(self, runs: Sequence[Run], coef: Floats, scale: float) -> dict[str, Floats]:
        """For each input, a root of the error that steep ends of its curves would leave in `coef`."""
        terms, spreads, found = defaultdict(list), defaultdict[str, list[float]](list), {}
        for curve, basis, columns in runs:
            for variable, knots, line in zip(curve.variables, basis.knots, basis.lines(), strict=False):
                # A spline's coefficients are close to its values where a line's have theirs.
                ends, term = Ends.of(np.array(knots), _POLE), np.zeros((coef.size, 2))
                values = ends.terms(ends.low + (ends.high - ends.low) * np.r_[0.0, line] / line.max())
                term[columns] = values[1:] - values[0]
                for name in variable.columns():
                    terms[name].append(term)
                    spreads[name] += [np.r_[0.0, coef[columns]].std()] * 2
        data, turned = Squares.of(self.gram).triangle[:-1, :-1], self.root @ self.whiten
        for name, parts in terms.items():
            rough = self.root @ np.hstack(parts)
            errors = self.whiten @ (turned.T @ rough)
            missed = np.vstack([data @ errors, rough - self.root @ errors])
            # At the optimum, the loss's gradient is the penalty's.
            scores = (self.root @ coef) @ rough
            found[name] = errors @ end_root(missed, scores, scale, np.array(spreads[name]))
        return found

    def covariance(self, estimate: Estimate, se: str | None, n: float) -> Covariance | None:
        """For rows that are worth `n` independent ones."""
        problem, rows, loss = self.problem, self.problem.rows, self.problem.loss
        if se is None or loss.why_irregular:
            return None
        method, spare = method_named(se, loss), n - estimate.df
        usual = method in ("auto", "classical") and not are_dependent(rows, method)
        if rows.weighting.known_spread and usual and loss.quadratic:
            return Covariance(known_spread.METHOD, self.whiten, np.inf)
        if spare < 0.5:
            return Covariance(METHOD, None, 0, (NO_SPARE_ROWS,))
        if loss.quadratic:
            whiten, score = self.whiten, partial(least_squares_score, estimate.coef, 0)
            scale = (estimate.scale or 0.0) * sqrt((rows.totals.n - estimate.df) / spare)
        elif self.scores is None:
            return withheld(METHOD, "the fit is exact and leaves no spread to measure")
        else:
            score = partial(self._scores, estimate.coef)
            whiten, scale = self._local(estimate, spare)
        if not scale or (usual and loss.quadratic):
            return Covariance(METHOD, whiten * scale, spare)
        if method == "bootstrap":
            from phifit.inference.errors.bootstrap import bootstrap

            errors = bootstrap(problem, estimate, 0)
        elif are_dependent(rows, method) or method in HC_METHODS or not loss.bounded_score:
            errors = self._sandwich(method, whiten, score, scale, estimate.df)
        else:
            meat = Squares.of(self.gram).triangle[:-1, :-1]
            errors = Covariance(METHOD, whiten @ (meat @ whiten).T * scale, spare)
        if errors.root is None:
            return errors
        bias = whiten @ (self.root @ whiten).T * scale
        return replace(errors, root=narrowed(np.hstack([errors.root, bias])), term_df=None)

    def _sandwich(
        self, method: str, whiten: Floats, score: RowFunction, scale: float, df: float
    ) -> Covariance:
        rows, turned = self.problem.rows, self.root @ whiten
        sandwich = Sandwich(rows, Whitening(whiten), df=df, penalty=turned.T @ turned)
        if are_dependent(rows, method):
            return sandwich.dependent("CR1" if method not in ("CR2", "HAC") else method, None, score)
        return sandwich.independent(method if method in HC_METHODS else "HC2", score, scale)

    def _scores(self, coef: Floats, block: Block) -> Floats:
        assert self.scores is not None
        weights = 1.0 if block.weights is None else block.weights
        residuals = block.residuals(coef)
        residuals[np.abs(residuals) < _TIED * self.scores.scale / np.sqrt(weights)] = 0.0
        return self.problem.loss.score(residuals, weights, self.scores.scale) / self.curvature

    def _local(self, estimate: Estimate, spare: float) -> tuple[Floats, float]:
        """A root of A⁻¹ with each row's own curvature, as far as there are rows to show it; and σ."""
        rows = self.problem.rows
        gram, (squares, total, spread) = rows.sweep(partial(self._sums, estimate.coef))
        whiten, effective = self.whiten, total**2 / spread if spread else 0.0
        if total > 0:
            own = effective / (effective + _ROWS_PER_DF * estimate.df)
            mixed = own * gram * (rows.totals.total_weight / total) + (1 - own) * self.gram
            whiten = penalised_whiten(mixed, self.root, self.kept)
        return whiten, sqrt(squares / spare)

    def _sums(self, coef: Floats, block: Block) -> tuple[Floats, Floats]:
        assert self.scores is not None
        (averaged, curvatures), counts = self.scores.of(block, coef), row_counts(block)
        # A quantile passes through some rows, whose scores are then 0 by construction.
        squares = np.maximum(np.square(averaged / self.curvature), np.square(self._scores(coef, block)))
        squares, curvatures = squares / np.square(root_weights(block)), curvatures.clip(0) / self.curvature
        return block.gram(counts * curvatures), np.array([squares, curvatures, curvatures**2]) @ counts
