"""Cross-validating any loss, by fitting each fold of a sample that is held in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import stream
from phifit.data.memory import Column, MemorySource
from phifit.data.source import ColumnType, Labels
from phifit.errors import SolverError
from phifit.notes import Note
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve
from phifit.tuning.folds import FOLDS, Folds
from phifit.tuning.keys import Key
from phifit.tuning.path import refit_path
from phifit.tuning.sample import COUNTS, sample_of
from phifit.tuning.scorer import Scorer, Scores, Trial, standard_errors
from phifit.tuning.strengths import COARSE, Grid, refit_grid

#: The median of |z| for a normal z.
_NORMAL_MEDIAN = 0.6745
#: Scales at which residuals are cut for a standard error. What lies beyond, every candidate misses alike.
_CUT = 3.0
#: Residuals below this share of y's spread are rounding, and count as 0.
_RESOLUTION = 1e-10
#: Under a bounded score, a y is brought this many of its spreads from the best prediction. From there on,
#: every sane candidate's loss grows alike, and a wilder value would round their differences away.
_WILD = 1e4
#: A larger count is dealt as this one is, which an integer can hold.
_MOST_COPIES = 1e15


class RefitScorer(Scorer):
    """Scores by the problem's own loss. A trial holds each fold's predictions, end to end."""

    nests = False

    def __init__(self, folds: Folds, problem: Problem, response: Key) -> None:
        rows, self.loss = problem.rows, problem.loss
        self.chunk, whole = sample_of(rows, response, folds, problem.seed)
        y, self.counts = response.of_rows(self.chunk), self.chunk.columns[COUNTS]
        self.spread = response.distinct.spread or abs(y[0]) or 1.0
        self.types = {**rows.source.types, COUNTS: ColumnType("number")}
        plain, name = (self.counts == 1).all(), rows.weighting.weights
        self.weighting = rows.weighting._replace(counts=None if plain else COUNTS)
        weights = np.ones(y.size) if name is None else self.chunk.columns[name]
        if folds.splits:
            copies, random = np.ceil(self.counts), np.random.default_rng(stream(problem.seed, "folds"))
            held = random.multinomial(copies.clip(max=_MOST_COPIES).astype(int), np.full(FOLDS, 1 / FOLDS)).T
            held = held / held.sum(axis=0)
        else:
            held = 1.0 * (folds.numbers(self.chunk) == np.arange(FOLDS)[:, None])
        held = held[held.any(axis=1)]
        self.filled = folds.checked(len(held))
        self.sources = [self._source(1 - part) for part in held]
        scored = held + ~held.any(axis=0) / self.filled
        #: The rows that each fold scores, one fold after another, and where each fold's start.
        self.members = [np.flatnonzero(part) for part in scored]
        self.starts, index = np.cumsum([0, *map(len, self.members[:-1])]), np.concatenate(self.members)
        self.scored = y[index], weights[index], (scored * self.counts)[scored > 0]
        if not whole:
            self.share = (size := self.counts.sum()) / rows.totals.n
            text = f"The choice was made on a random sample of {size:,.0f} of the {rows.totals.n:,.0f} rows."
            self.notes = (Note("tuned_on_sample", text, rows=float(size)),)

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        def on(source: MemorySource) -> Problem:
            rows = Rows.open(source, problem.rows.basis.design, self.weighting)
            return replace(problem, rows=rows, solver="auto", thorough=False)

        folds = [on(source) for source in self.sources]
        if problem.penalty is None or problem.penalty.strength != "auto":
            return Trial(None, self._predictions(folds, [[solve(fold).coef] for fold in folds]))
        grid = refit_grid(on(self._source(np.ones(self.counts.size))))
        return self.along(grid, partial(self._attempt, folds))

    def scores(self, trials: list[Trial]) -> list[Scores]:
        """All are measured at the best candidate's scale: at its own, a poor fit would look no worse."""
        loss, (y, weights, counts), fitted = self.loss, self.scored, np.vstack([x.held_out for x in trials])
        roots = np.sqrt(weights) if loss.weights_are_precisions else np.ones(y.size)
        masses = counts if loss.weights_are_precisions else counts * weights
        medians = _median(np.abs(y - fitted) * roots, masses)
        if loss.bounded_score:
            best = fitted[medians.argmin()]
            y = y.clip(best - _WILD * self.spread, best + _WILD * self.spread)
        # Where most rows tie, the median says nothing of the others.
        scale = loss.fixed_scale or max(
            medians.min() / _NORMAL_MEDIAN, _RESOLUTION**0.5 * self.spread * roots.min()
        )
        totals, scores = np.add.reduceat(masses, self.starts), []
        shares = totals / totals.sum()

        def by_fold(residuals: Floats) -> Floats:
            values = loss.value(residuals, weights, scale) * (
                1 + loss.quadratic
            )  # A squared error is not halved.
            if loss.additive:
                return np.add.reduceat(values * counts, self.starts, axis=1) / totals
            return np.maximum.reduceat(values, self.starts, axis=1)

        for _, predicted in trials:
            residuals = np.where(np.abs(y - predicted) > _RESOLUTION * self.spread, y - predicted, 0.0)
            each = cut = by_fold(residuals)
            if loss.bounded_score and loss.convex:
                cut = by_fold(residuals.clip(-_CUT * scale / roots, _CUT * scale / roots))
            # A row's loss varies about as much as it is large.
            errors = standard_errors(cut, shares, max(self.counts.size, self.counts.sum()) ** -0.5)
            squares = np.square(residuals / self.spread).clip(max=1.0 if loss.bounded_score else np.inf)
            misfit = self.spread * np.sqrt(np.average(squares, 1, counts * weights))
            scores.append(Scores(each @ shares, errors, cut @ shares, misfit))
        return scores

    def _attempt(self, folds: list[Problem], grid: Grid) -> Trial:
        """The grid ends where a fold cannot be fitted: under so weak a penalty that it is nearly exact."""
        paths: list[list[Floats]] = [[] for _ in folds]
        for fold, path in zip(folds, paths, strict=True):
            try:
                path.extend(refit_path(fold, grid))
            except SolverError:
                if 2 * len(path) < COARSE:
                    raise
                grid = grid._replace(multiples=grid.multiples[: len(path)])
        return Trial(grid, self._predictions(folds, [path[: grid.multiples.size] for path in paths]))

    def _predictions(self, folds: list[Problem], paths: list[list[Floats]]) -> Floats:
        predictions = []
        for fold, path, index in zip(folds, paths, self.members, strict=True):
            basis = fold.rows.basis
            block = Block(self.chunk.take(index), basis.design, basis.centre, fitting=True)
            predictions.append([block.fitted(coef) + basis.response_shift[0] for coef in path])
        return np.hstack(predictions)

    def _source(self, kept: Floats) -> MemorySource:
        """The sample, with this part of each row's count."""
        index, columns = np.flatnonzero(kept), {}
        for name, values in {**self.chunk.take(index).columns, COUNTS: (self.counts * kept)[index]}.items():
            width = values.shape[1] if not isinstance(values, Labels) and values.ndim > 1 else 1
            columns[name] = Column(values, index.size, self.types[name], width)
        return MemorySource(columns, threads=1)


def _median(values: Floats, counts: Floats) -> Floats:
    """The lower one, which is the same for counts as for repeats."""
    weights = None if counts.min() == counts.max() else counts
    return np.quantile(values, 0.5, axis=1, weights=weights, method="inverted_cdf")
