"""Choosing the sizes of a formula's terms, each in turn with the others fixed and at its own best strength.

Held-out rows vouch for a curve only at the data's values. Its error between them is taken to be its swing
(see `gaps`). The size that the scores prefer is passed over if another has less risk: the root of squared
misfit plus squared swing, where a miss that replicates prove counts alike at every value (see `replicates`).
A degree is the lowest within one standard error of the best (Breiman and others, 1984), since the minimum
often overfits by a term or two.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from phifit.bases.base import Factor
from phifit.errors import DataError, OptionError, PhifitError
from phifit.formula.design import FormulaDesign
from phifit.formula.parse import Formula
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.solvers.least_squares.wide import is_wide
from phifit.tuning.folds import Folds
from phifit.tuning.gaps import Gaps
from phifit.tuning.keys import Key
from phifit.tuning.record import MINIMUM, ONE_ERROR, Curve
from phifit.tuning.replicates import LackOfFit, Replicates
from phifit.tuning.scorer import Scorer, Scores, Trial, curve_of
from phifit.warning import warn

#: The most columns that a term is given in one variable, and in several.
_MAX_CURVE, _MAX_SURFACE = 64, 300
#: The share of the rows that a term's columns may reach: a fold must still decide them.
_MAX_SHARE = 0.5
#: Misfits within this ratio are left to the loss's own score, and to the rule of one standard error.
_ALIKE = 1.5
#: The ratio of risks that is worth a change of size or form.
_WORTHWHILE = 1.05
#: Only a simple curve is believed across a gap: at this size, a peak as high as its range. More knots or
#: centres go where the rows are and leave a gap much as it was, so their agreement says less.
_CREDIBLE_SIZE, _CREDIBLE_LOCAL_SIZE = 4.0, 2.0
#: A miss beyond chance is noted from this many standard deviations of the replicates.
_NOTABLE = 0.5

S = TypeVar("S")
T = TypeVar("T")
#: The problem at its best strength, its optimum, and the scores of the strengths.
Fitted = tuple[Problem, Estimate, Curve | None]


class Choice(NamedTuple):
    """A factor's size, with the fit at that size. `passed_over` are the sizes that the scores preferred."""

    factor: Factor
    curve: Curve
    fitted: Fitted
    passed_over: list[int]
    risk: float
    lack: LackOfFit
    swing: float

    def notes(self, folds: int) -> Iterator[Note]:
        curve, size = self.curve, self.factor.size_text.format(self.curve.chosen)
        why = "the best" if curve.rule == MINIMUM else "the lowest within one standard error of the best"
        text = f"{curve.name} has {size}: {why} in {folds}-fold cross-validation."
        if others := ", ".join(map(str, sorted(self.passed_over))):
            text += f" Sizes whose curves swing or stray from the data were passed over: {others}."
            text += "" if self.factor.local else " A spline may follow the data more closely."
        text += " No larger size was tried." if curve.chosen == curve.values[-1] else ""
        yield Note("chosen_size", text, term=curve.name, size=curve.chosen)
        if self.lack.misses.max() > _NOTABLE * self.lack.noise:
            x = self.factor.variables[0]
            other = "another basis" if self.factor.local else f"bs({x}, auto)"
            text, fields = self._miss()
            text = f"{curve.name} does not fit the replicates: {text}. "
            text += f"Try {other}, a transformed input or C({x})."
            yield (note := Note("lack_of_fit", text, **fields))
            if self.lack.visible:
                warn(note)

    def check(self) -> None:
        """Refuse a curve of a global basis that plainly misses the replicates, or is wild between them."""
        lack, x, (text, fields) = self.lack, self.factor.variables[0], self._miss()
        if self.factor.local or not (lack.plain or (lack.anchored and self.swing > lack.extent)):
            return
        size = self.factor.size_text.format(self.curve.chosen)
        raise DataError(
            "lack_of_fit",
            f"{self.curve.name} has no size that both follows the replicates and is steady between them. The "
            f"best has {size}: {text if lack.visible else 'it swings far from the data'}. Use bs({x}, auto), "
            f'a transformed input or C({x}). For only a trend, give a number in the place of "auto".',
            **fields,
        )

    def _miss(self) -> tuple[str, dict[str, object]]:
        """Words and fields for the value that is missed most."""
        lack, x = self.lack, self.factor.variables[0]
        miss, at = float(lack.misses.max()), float(lack.values[lack.misses.argmax()])
        text = f"at {x} = {at:.10g} it misses them by at least {miss:.3g}, where rows usually scatter by "
        return f"{text}{lack.noise:.3g}", {"term": self.curve.name, "at": at, "miss": miss}


class Search:
    """The sizes so far, which start low in their range where there are several."""

    def __init__(
        self,
        formula: Formula,
        pose: Callable[[Formula], Problem],
        scorer: Callable[[Folds, Problem, Key], Scorer],
    ) -> None:
        self.written, self.pose, self.factors = formula, pose, list(formula.autos)
        # The least sizes that have every coefficient that a constraint names.
        ladders = [factor.sizes(_MAX_CURVE) for factor in self.factors]
        rungs = [[sizes[min(k, len(sizes) - 1)] for sizes in ladders] for k in range(max(map(len, ladders)))]
        least, first = next(_successes(lambda sizes: pose(formula.choose(sizes)), rungs, OptionError))
        self.first, rows, design = first, first.rows, first.rows.basis.design
        assert isinstance(design, FormulaDesign)
        response = Key.learnt(rows, design.explained)
        self.gaps, self.scorers, self.values = list[list[Gaps]](), list[Scorer](), list[float]()
        self.replicates = list[Replicates | None]()
        for factor in self.factors:
            partners = {other for term in formula.terms if factor in term for other in term}
            names = sorted(
                {name for other in partners for tree in other.variables for name in tree.columns()}
            )
            self.gaps.append(
                [Gaps.of(first, one, names, response) for one in design.variable_numbers(factor)]
            )
            keys = [gaps.key for gaps in self.gaps[-1]]
            self.scorers.append(scorer(Folds.for_size(rows, keys, response, first.seed), first, response))
            self.replicates.append(Replicates.of(rows, keys, response))
            self.values.append(float(np.prod([key.distinct.size for key in keys], dtype=float)))
        ladders = [self._sizes(at) for at in range(len(least))]
        self.sizes = [max(size, sizes[len(sizes) // 4]) for size, sizes in zip(least, ladders, strict=True)]

    def run(self) -> tuple[list[Choice], Scorer, Fitted]:
        """The choices, and the scorer and the fit of the last. Of several, each is looked at again once."""
        count, choices = len(self.sizes), {}
        for turn in range(2 * count - 1):
            choice, *others = self._forms(at := turn % count)
            for other in others:
                choice = other if other.risk * _WORTHWHILE < choice.risk else choice
            choices[at], self.factors[at], self.sizes[at] = choice, choice.factor, int(choice.curve.chosen)
        for choice in choices.values():
            choice.check()
        return list(choices.values()), self.scorers[at], choice.fitted

    def formula(self) -> Formula:
        """The formula at the sizes so far."""
        spelt = dict(zip(self.written.autos, self.factors, strict=True))
        terms = tuple(tuple(spelt.get(factor, factor) for factor in term) for term in self.written.terms)
        return replace(self.written, terms=terms).choose(self.sizes)

    def _forms(self, at: int) -> Iterator[Choice]:
        """The choice in each form that is worth trying, in order of preference.

        A form that cannot be fitted, as where a constraint names the coefficients of another, is left out.
        """
        written, replicates, steadier = self.written.autos[at], self.replicates[at], list[Factor | None]()
        distinct = written.on_distinct() if replicates and replicates.uneven else None
        forms = [written, distinct] if distinct else [written]
        for form, (choice, swings) in _successes(partial(self._choice, at), forms, PhifitError):
            yield choice
            # Where there can be a column for each value, a steadier form may pass nearer to their means.
            saturated = form.width_at(self._sizes(at)[-1]) >= self.values[at] - 1
            if swings or saturated:
                steadier += map(form.steadier, _widths(self.gaps[at][0].key, saturated))
        for form in dict.fromkeys(filter(None, steadier)):
            with suppress(PhifitError):
                yield self._choice(at, form)[0]

    def _choice(self, at: int, factor: Factor) -> tuple[Choice, bool]:
        """The choice, and whether the size that the scores prefer swings or misses rows.

        Sizes are fitted in that order of preference, while one that is left might have less risk.
        """
        self.factors[at], scorer, replicates = factor, self.scorers[at], self.replicates[at]
        trials = self._trials(at)
        sizes, each = list(trials), scorer.scores(list(trials.values()))
        scores = Scores(*np.transpose([np.array(one)[:, one.means.argmin()] for one in each]))
        rule, simple = (MINIMUM, _CREDIBLE_LOCAL_SIZE) if factor.local else (ONE_ERROR, _CREDIBLE_SIZE)

        @cache
        def fitted(size: int) -> Fitted:
            problem, strengths = scorer.tuned(self._problem(at, size), trials[size])
            return problem, scorer.solve(problem), strengths

        def swing(gaps: Gaps, index: int) -> float:
            curves = (gaps.curve(*fitted(size)[:2], factor.local) for size in sizes[index : index + 3])
            return gaps.swing(curves, (simple / sizes[index]) ** 2)

        name, tried, misfits, best = str(self.written.autos[at].node), list[int](), scores.misfit, None
        while (left := ~np.isin(sizes, tried)).any():
            curve = curve_of(name, factor.size_name, sizes, scores, rule, left)
            index = sizes.index(size := int(curve.chosen))
            if best is None:
                misfits = misfits[index].clip(misfits, _ALIKE * misfits)
            elif best.risk <= _WORTHWHILE * misfits[left].min():
                break
            lack = replicates.lack_of_fit(*fitted(size)[:2]) if replicates else LackOfFit()
            swings = [swing(gaps, index) for gaps in self.gaps[at]]
            risk = np.hypot.reduce([max(misfits[index], lack.misfit), *swings])
            if best is None or risk * _WORTHWHILE < best.risk:
                best = Choice(factor, curve, fitted(size), list(tried), risk, lack, max(swings))
            tried.append(size)
        assert best is not None
        return best, len(tried) > 1 or best.risk > _WORTHWHILE * misfits[sizes.index(tried[0])]

    def _sizes(self, at: int) -> list[int]:
        """They reach a column for each value but one, where the rows allow."""
        factor, totals, saturated = self.factors[at], self.first.rows.totals, self.values[at] - 1
        cap = _MAX_CURVE if len(factor.variables) == 1 else _MAX_SURFACE
        most = min(cap, _MAX_SHARE * max(totals.size, totals.n) / len(self.factors), saturated)
        sizes = factor.sizes(most)
        return [*sizes, int(most)] if factor.local and sizes[-1] < most == saturated else sizes

    def _problem(self, at: int, size: int) -> Problem:
        self.sizes[at] = size
        return self.pose(self.formula())

    def _trials(self, at: int) -> dict[int, Trial]:
        """A size that cannot be fitted, for lack of rows or of a constrained coefficient, is no candidate."""
        factor, scorer, sizes = self.factors[at], self.scorers[at], self._sizes(at)
        inputs = set(factor.node.columns())
        others = (tree for other in self.written.factors if other != factor for tree in other.variables)
        alone = not any(inputs & set(tree.columns()) for tree in others)
        if factor.nested and alone and scorer.nests and not self.first.constraints:
            top = self._problem(at, sizes[-1])
            if not is_wide(top.rows):
                # A lower degree's columns are those of the highest that have fewer factors of its variables.
                design = top.rows.basis.design
                mine = [bool(inputs & set(tree.columns())) for tree in design.variables]
                degrees = design.per_column(
                    [sum(mine[x.variable] for x in one.monomial) for one in design.products], 0
                )
                return {size: scorer.trial(top, np.flatnonzero(degrees <= size)) for size in sizes}
        return dict(_successes(lambda size: scorer.trial(self._problem(at, size)), sizes, PhifitError))


def _successes(attempt: Callable[[S], T], inputs: list[S], error: type[Exception]) -> Iterator[tuple[S, T]]:
    """Each input that gives no such error, with its result. If all do, the first's is raised."""
    failures = []
    for one in inputs:
        try:
            yield one, attempt(one)
        except error as failure:
            failures.append(failure)
    if len(failures) == len(inputs):
        raise failures[0]


def _widths(key: Key, saturated: bool) -> list[float]:
    """Widths for bumps: one that usually spans a sixth of the values, and one that parts neighbours."""
    values, complete = key.distinct
    spans = [span for span in [values.size // 6 + 1, 1][: 1 + saturated] if span < values.size]
    return [
        float(np.median(values[k:] - values[:-k])) if complete else key.distinct.spread / 12 for k in spans
    ]
