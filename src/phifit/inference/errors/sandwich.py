"""The sandwich covariance H⁻¹·J·H⁻¹, for any loss with an estimating equation Σ score·φ = 0.

The bread H is Σ curvature·φφᵀ. The meat J is Σ score²·φφᵀ (Huber, 1967; White, 1980), or the same over the
sums of clusters (Liang and Zeger, 1986). HC1 multiplies by n / (n − p); HC2 and HC3 divide each squared
score by (1 − leverage) and by its square (MacKinnon and White, 1985). `serial` and `few_clusters` have the
meats of HAC and CR2.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.errors import OptionError, quoted
from phifit.inference.errors.clusters import Key, cluster_notes, cluster_sums
from phifit.linalg.factorisation import GramFactorisation
from phifit.linalg.whitening import FULL_LEVERAGE, Whitening, leverages, narrowed, scaled, square_root
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance, withheld
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Loss
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.m_estimation.levels import categories, has_light_level

if TYPE_CHECKING:
    from phifit.inference.errors.nesting import Nested

#: A value for each row of a block. It includes the row's weight, and not its count.
RowFunction = Callable[[Block], Floats]

HC_METHODS = "HC0", "HC1", "HC2", "HC3"
#: The least ratio of H's eigenvalues, in whitened coordinates, that is not rounding.
SINGULAR = 1e-12
#: A clustered error this far below the classical one is what rounding leaves of sums that must vanish.
VANISHED = 1e-7
#: An error that cannot see this share of the variance is too small by a sixth.
UNSEEN = 0.3
AVERAGED = "The errors take the average spread in its place."
_TRY_CR2 = Note("try_cr2", " ", Option("se", "CR2"), " allows for that.")
_FEW_TIMES = Note(
    "few_times",
    "There are no more times than coefficients. Errors are too small for terms that tell single times apart.",
)


class Sandwich(NamedTuple):
    """A bread is H⁻¹ and a meat a root of J, both in the coordinates that `whitening` gives.

    No bread stands for the identity, which is that of least squares. With `by_cluster`, a clustered root
    keeps a column for each cluster, so that the roots of several fits give their joint covariance.
    """

    rows: Rows
    whitening: Whitening
    by_cluster: bool = False
    #: The effective degrees of freedom, under a penalty.
    df: float | None = None
    #: The penalty's part of H, which leverage allows for.
    penalty: Floats | float = 0.0

    @classmethod
    def of(cls, rows: Rows, factor: GramFactorisation) -> "Sandwich":
        return cls(rows, Whitening.of(factor, rows))

    @property
    def rank(self) -> int:
        return self.whitening.whiten.shape[1]

    @property
    def absorbed(self) -> int:
        return self.rows.basis.design.absorbed

    @property
    def used(self) -> float:
        return self.rank + self.absorbed if self.df is None else self.df

    def sums(self, functions: Sequence[RowFunction]) -> list[Floats]:
        """Σ value·φφᵀ for each function, in one sweep."""
        totals = self.rows.sweep(partial(_sums, self.whitening, functions)) if functions else ()
        return [self.whitening.finish(total) for total in totals]

    def breads(self, curvatures: Sequence[RowFunction]) -> list[Floats | None]:
        """The bread of each curvature, or None where H is singular."""
        return [bread_of(hessian) for hessian in self.sums(curvatures)]

    def root(self, bread: Floats | None, meat: Floats) -> Floats:
        """A root of the covariance of the working coefficients."""
        return self.whitening.whiten @ (meat if bread is None else bread @ meat)

    def whitened_by(self, bread: Floats) -> "Sandwich":
        """In the coordinates in which this bread is the identity."""
        return self._replace(whitening=self.whitening._replace(whiten=self.root(None, square_root(bread))))

    def independent(
        self, method: str, score: RowFunction, spread: float | Floats, curvature: RowFunction | None = None
    ) -> Covariance:
        """One of `HC_METHODS`, where the bread is the identity. `spread` is a typical unweighted score.

        The scores of several responses, as responses × rows with a column of spreads, give a root for each.
        """
        n, power = self.rows.totals.n, max(HC_METHODS.index(method) - 1, 0)
        if power and self.absorbed:
            require_leverage(self.rows, method)
        total, count = self.rows.sweep(partial(_meat, self.whitening, score, curvature, spread, power))
        inflation = sqrt(n / (n - self.used)) if method == "HC1" else 1.0
        root = self.root(None, square_root(self.whitening.finish(total)))
        root *= np.expand_dims(spread, -1) * inflation
        return Covariance(method, root, n - self.used, _unit_leverage_notes(count, AVERAGED))

    def dependent(
        self,
        method: str,
        bread: Floats | None,
        score: RowFunction,
        curvature: RowFunction | None = None,
        nuisance: Floats | float = 0.0,
    ) -> Covariance:
        """For rows that `are_dependent`: "HAC", "CR2", or under any other name CR1, one-way or two-way.

        CR2 measures leverage by `curvature`, which is never negative; by default, by the weights.
        `nuisance` is taken from each cluster's whitened scores in one-way CR1.
        """
        first, second = self.rows.weighting.cluster, self.rows.weighting.second_cluster
        if first is None or method == "HAC":
            return self._serial(bread, score)
        if method == "CR2":
            return self._adjusted(bread, score, curvature)
        if second is not None:
            return self._two_way(method, bread, score, (first, second))
        return self.one_way(method, bread, score, nuisance)

    def one_way(
        self, method: str, bread: Floats | None, score: RowFunction, nuisance: Floats | float = 0.0
    ) -> Covariance:
        """CR1, by the first column of clusters."""
        assert self.rows.weighting.cluster is not None
        sums = self._cluster_scores(self.rows.weighting.cluster, score, nuisance)
        sums *= self._small_sample(len(sums), self._nested().parameters)
        notes = cluster_notes(
            len(sums), round(self.used) - self.absorbed, None if self.absorbed else _TRY_CR2
        )
        root = self._clustered_root(bread, sums) if len(sums) > 1 else None
        return Covariance(method, root, len(sums) - 1, notes)

    def _clustered_root(self, bread: Floats | None, sums: Floats) -> Floats:
        return self.root(bread, sums.T if self.by_cluster else narrowed(sums.T))

    def _cluster_scores(self, key: Key, score: RowFunction, nuisance: Floats | float = 0.0) -> Floats:
        return cluster_sums(self.rows, key, score) @ self.whitening.whiten - nuisance

    def _small_sample(self, clusters: int, nested: int) -> float:
        """The root of CR1's factor."""
        n = self.rows.totals.n
        return sqrt(clusters / max(clusters - 1, 1) * (n - 1) / (n - max(self.used - nested, 1)))

    def _nested(self) -> "Nested":
        """The parameters that clusters are not charged with."""
        from phifit.inference.errors.nesting import nested_levels

        return nested_levels(self.rows, np.asarray(self.whitening.whiten.any(axis=1)))

    def _serial(self, bread: Floats | None, score: RowFunction) -> Covariance:
        from phifit.inference.errors.serial import long_run

        found, n = long_run(self.rows, self.whitening, score), self.rows.totals.n
        if found.times < 2:
            return withheld("HAC", "all rows have the same time")
        absorbed, within = self.absorbed, self.rows.weighting.cluster is not None
        # In a panel the times count as clusters do, as in fixest.
        panel = within or (absorbed and found.times < self.rows.totals.size)
        factor = self._small_sample(found.times, 0) if panel else sqrt(n / (n - self.used))
        notes = (
            (found.note, _FEW_TIMES) if found.times <= self.used - absorbed and not within else (found.note,)
        )
        root = self.root(bread, square_root(found.meat)) * factor
        return Covariance("HAC", root, min(found.df, n - self.used), notes)

    def _adjusted(
        self, bread: Floats | None, score: RowFunction, curvature: RowFunction | None
    ) -> Covariance:
        from phifit.inference.errors.few_clusters import adjusted_scores

        if self.absorbed and self._nested().effects < self.absorbed - 1:
            fact = ' takes categories after "|" only if each level lies within one cluster. Write the others '
            raise OptionError(
                "bad_se", Option("se", "CR2"), fact, 'as terms, as in "y ~ x + C(year) | firm".'
            )
        contrasts = self.rows.basis.user_directions(self.root(bread, np.eye(self.rank)))
        sums, each, least, unseen = adjusted_scores(
            self.rows, self.whitening.whiten, score, curvature, contrasts, self.penalty
        )
        if len(sums) < 2:
            return Covariance("CR2", None, 0, cluster_notes(len(sums), self.rank))
        each = np.fmin(each, len(sums) - 1)
        notes = cluster_notes(len(sums), self.rank) if len(sums) <= self.rank else ()
        if not notes and (
            terms := [self.rows.basis.design.names[j] for j in np.flatnonzero(unseen > UNSEEN)]
        ):
            text = f"The errors of {quoted(terms)} are too small: one cluster decides each, and its own "
            notes = (Note("lone_cluster", text, "deviation cannot be told from the effect.", terms=terms),)
        return Covariance(
            "CR2", self._clustered_root(bread, sums), min(least, len(sums) - 1), notes, term_df=each
        )

    def _two_way(
        self, method: str, bread: Floats | None, score: RowFunction, keys: tuple[str, str]
    ) -> Covariance:
        """Each clustering's meat less that of their combinations (Cameron, Gelbach and Miller, 2011)."""
        first, second, cells = (self._cluster_scores(key, score) for key in (*keys, keys))
        fewest, nested = min(len(first), len(second)), self._nested()
        # With effects, all three take the factor of the fewer clusters, as in fixest.
        for sums in first, second, cells:
            sums *= self._small_sample(
                fewest if nested.parameters or self.absorbed else len(sums), nested.parameters
            )
        notes = cluster_notes(fewest, self.rank)
        if fewest < 2:
            return Covariance(method, None, 0, notes)
        values, vectors = np.linalg.eigh(first.T @ first + second.T @ second - cells.T @ cells)
        root = self.root(bread, meat := vectors * np.sqrt(np.abs(values)))
        if values.min(initial=0.0) >= -VANISHED * np.abs(values).max(initial=0.0):
            return Covariance(method, root * (values > 0), fewest - 1, notes)
        # The constant and the nested levels, which clusters can hardly measure, must not widen the rest.
        whiten, whitened = self.whitening.whiten, meat if bread is None else bread @ meat
        slopes = np.delete(whiten, [*range(self.rows.basis.design.intercept), *nested.columns], axis=0)
        errors = Covariance(method, whiten @ _positive(whitened, np.sign(values), slopes), fewest - 1, notes)
        user = self.rows.basis.user_directions(root)
        negative = np.flatnonzero(np.square(user) @ np.sign(values) < 0).tolist()
        terms = [self.rows.basis.design.names[j] for j in negative]
        text = "The two-way covariance is negative in some directions, so joint tests and bands are rough."
        text += f" There is no standard error for {quoted(terms)}." if terms else ""
        return replace(
            errors.noting(Note("negative_variance", text, terms=terms)), unmeasured=tuple(negative)
        )


def _positive(root: Floats, signs: Floats, contrasts: Floats) -> Floats:
    """A root of the whitened covariance root·diag(signs)·rootᵀ, without its negative directions.

    The span of `contrasts`, and its complement, each get back the positive part of their own covariance.
    Only spans enter, so the result depends on no column's origin or unit, and on no reference level.
    """
    from scipy.linalg import polar, svd

    contrasts = contrasts[contrasts.any(axis=1)]
    axes, sizes, _ = svd(contrasts.T / np.hypot.reduce(contrasts, axis=1, initial=0.0))
    found = np.zeros_like(root)
    for span in np.hsplit(axes, [np.count_nonzero(sizes > SINGULAR)]):
        own = span.T @ root
        values, vectors = np.linalg.eigh(own * signs @ own.T)
        wanted = vectors * np.sqrt(values.clip(0.0))
        # Turned as near as it goes to the positive part of the whole, which gives the spans' correlation.
        found += span @ wanted @ polar(wanted.T @ own * (signs > 0))[0]
    return found


def are_dependent(rows: Rows, method: str) -> bool:
    """Whether the errors allow for correlation between rows."""
    return method == "HAC" or rows.weighting.cluster is not None


def require_leverage(rows: Rows, method: str) -> None:
    from phifit.absorbed.design import absorbed_in
    from phifit.absorbed.leverage import TOO_MANY

    if absorbed_in(rows.basis.design).leverage is None:
        remedy = "Use ", Option("se", "HC1"), " or ", Option("cluster"), "."
        raise OptionError(
            "too_large", Option("se", method), f" needs each row's leverage, {TOO_MANY}. ", *remedy
        )


def with_df_at_most(errors: Covariance, most: float) -> Covariance:
    each = None if errors.term_df is None else np.minimum(errors.term_df, most)
    return replace(errors, df=min(errors.df, most), term_df=each)


def bread_of(hessian: Floats) -> Floats | None:
    """The inverse of a whitened H, or None unless it is positive definite."""
    values, vectors = np.linalg.eigh(hessian)
    return (vectors / values) @ vectors.T if (values > SINGULAR * values[-1:]).all() else None


def own_score(loss: Loss, estimate: Estimate, block: Block) -> Floats:
    weights = 1.0 if block.weights is None else block.weights
    return loss.score(block.residuals(estimate.coef), weights, estimate.scale or 1.0)


def least_squares_score(coef: Floats, response: int, block: Block) -> Floats:
    return scaled(block.residuals(coef, response), block.weights)


def least_squares_scores(coef: Floats, block: Block) -> Floats:
    """Those of all responses, as responses × rows."""
    return scaled(block.unpacked()[-len(coef) :] - block.product(coef.T).T, block.weights)


def _unit_leverage_notes(count: int, consequence: str) -> tuple[Note, ...]:
    rows = "1 row has" if count == 1 else f"{count:,} rows have"
    text = (
        f"{rows} leverage 1 (the only row of a category, say): the fit passes through such a row "
        f"whatever its value, so its spread cannot be measured. {consequence}"
    )
    return (Note("unit_leverage", text, rows=count),) if count else ()


def unmeasured_row_notes(rows: Rows, factor: GramFactorisation) -> tuple[Note, ...]:
    """For errors that take no account of rows of leverage 1."""
    count = rows.sweep(partial(_unit_leverage_rows, factor.whiten))
    return _unit_leverage_notes(count, "The errors of the coefficients that it decides are too small.")


def _unit_leverage_rows(whiten: Floats, block: Block) -> int:
    return int(np.count_nonzero(leverages(block, whiten) == 1))


def with_unit_leverage(errors: Covariance, rows: Rows, factor: GramFactorisation, scale: float) -> Covariance:
    """Add what a sandwich cannot see: under any loss, a row of leverage 1 passes on its whole error."""
    if errors.root is None or not has_light_level(rows, factor):
        return errors
    unseen = Sandwich.of(rows, factor).independent("HC0", _no_score, scale)
    if unseen.root is None or not unseen.notes:
        return errors
    return replace(errors.noting(*unseen.notes), root=narrowed(np.hstack([errors.root, unseen.root])))


def checked_by_design(
    each: Sequence[Covariance], rows: Rows, factor: GramFactorisation, response: int = 0, scale: float = 0.0
) -> list[Covariance]:
    """Errors for dependent rows, less those that least squares shows clusters cannot measure.

    Other losses leave such an error small but not zero. Looking costs them a sweep, which is made
    where there are no more clusters than coefficients, as with an effect for each cluster, or where
    there are categories, since a level may lie within one cluster. A series has only rows of leverage 1
    to allow for, at the fit's `scale` or else that of least squares.
    """
    if (first := next((errors for errors in each if errors.root is not None), None)) is None:
        return list(each)
    usual_scale = sqrt(max(factor.rss[response], 0.0) / (rows.df - factor.rank))
    if rows.weighting.cluster is None:
        return [with_unit_leverage(errors, rows, factor, scale or usual_scale) for errors in each]
    # The bootstrap gives this note itself.
    if first.method != "bootstrap" and has_light_level(rows, factor):
        notes = unmeasured_row_notes(rows, factor)
        each = [errors.noting(*notes) for errors in each]
    if first.method == "CR1" and rows.weighting.second_cluster is None:
        root = first.root
    elif first.df < factor.rank or categories(rows, factor):
        score = partial(least_squares_score, factor.coef[response], response)
        root = Sandwich.of(rows, factor).one_way("CR1", None, score).root
    else:
        return list(each)
    assert root is not None
    classical = factor.whiten * usual_scale
    clustered, usual = (rows.basis.user_errors(one) for one in (root, classical))
    vanished = np.flatnonzero(clustered < VANISHED * usual).tolist()
    everything = len(vanished) == np.count_nonzero(usual)
    return [_without(errors, vanished, everything, rows.basis.design.names) for errors in each]


def _without(errors: Covariance, vanished: list[int], everything: bool, names: Sequence[str]) -> Covariance:
    if errors.root is None or not vanished:
        return errors
    reason = (
        "since the model fits single clusters by terms of their own, which leaves no variation between "
        "clusters to measure."
    )
    if everything:
        text = f"There are no standard errors, {reason} Cluster by a finer column, or drop those terms."
        return Covariance(errors.method, None, errors.df, (Note("no_standard_errors", text),))
    terms = [names[j] for j in vanished]
    note = Note("unmeasured", f"There is no standard error for {quoted(terms)}, {reason}", terms=terms)
    return replace(errors.noting(note), unmeasured=tuple(sorted({*errors.unmeasured, *vanished})))


def _sums(whitening: Whitening, functions: Sequence[RowFunction], block: Block) -> Floats:
    return np.array([whitening.gram(block, scaled(function(block), block.counts)) for function in functions])


def _no_score(block: Block) -> Floats:
    return np.zeros(block.size)


def _meat(
    whitening: Whitening,
    score: RowFunction,
    curvature: RowFunction | None,
    spread: float | Floats,
    power: int,
    block: Block,
) -> tuple[Floats, int]:
    """The block's sum in units of spread², and its number of rows of leverage 1."""
    squares, count = squared_scores(whitening.whiten, score, curvature, spread, power, block)
    if squares.ndim == 1:
        return whitening.gram(block, squares), count
    alone = block.alone()
    return np.array([whitening.gram(alone, one) for one in squares]), count


def squared_scores(
    whiten: Floats,
    score: RowFunction,
    curvature: RowFunction | None,
    spread: float | Floats,
    power: int,
    block: Block,
) -> tuple[Floats, int]:
    """Each row's weight in the meat, and the number of rows of leverage 1."""
    # The levels' share is dear with several categories, and then matters only where it divides.
    needed = power or (block.codes is not None and len(block.codes) == 1)
    norms = block.squared_norms(whiten) + (block.design.absorbed_leverage(block.codes) if needed else 0.0)
    leverage = scaled(norms, curvature(block) if curvature else block.weights)
    squares, free = np.square(score(block) / spread), 1 - leverage
    fixed = np.flatnonzero(leverage > FULL_LEVERAGE)
    free[fixed], squares[..., fixed] = 1.0, 1.0 if block.weights is None else block.weights[fixed]
    for _ in range(power):
        squares /= free
    return scaled(squares, block.counts), fixed.size
