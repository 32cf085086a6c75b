"""Cross-validating any loss, by fitting each fold of a sample that is held in memory."""

from dataclasses import replace

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.memory import Column, MemorySource
from phifit.data.source import ColumnType, Labels
from phifit.errors import SolverError
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve
from phifit.solvers.regularise import Moments
from phifit.tuning.folds import FOLDS, Folds
from phifit.tuning.keys import Key
from phifit.tuning.path import refit_path
from phifit.tuning.sample import COUNTS, sample_of
from phifit.tuning.scores import SCORE_NAMES, HeldOut, held_out_scores
from phifit.tuning.strengths import COARSE, Grid, refit_grid
from phifit.tuning.trial import Scores, Trial, along


class ByRefits:
    """Scores by the problem's own loss. A trial holds the held-out prediction of every row of the sample."""

    nests = False

    def __init__(self, folds: Folds, problem: Problem, response: Key) -> None:
        rows, self.spread = problem.rows, response.distinct.spread
        self.loss, self.score_name = problem.loss, SCORE_NAMES[problem.loss.family]
        self.chunk, whole = sample_of(rows, response, folds, problem.seed)
        counts = self.chunk.columns[COUNTS]
        self.types = {**rows.source.types, COUNTS: ColumnType("number")}
        self.weighting = rows.weighting._replace(counts=None if (counts == 1).all() else COUNTS)
        self.share = 1.0 if whole else counts.sum() / rows.totals.n
        self.y = response.of_rows(self.chunk)
        self.members = [index for index in folds.members(self.chunk)[:FOLDS] if index.size]
        self.filled = len(self.members)
        folds.check(self.filled)
        self.sources = [
            self._source(np.setdiff1d(np.arange(self.chunk.size), index)) for index in self.members
        ]
        note = (
            f"The choice was made on a random sample of {counts.sum():,.0f} of the {rows.totals.n:,.0f} rows."
        )
        self.notes: tuple[str, ...] = () if whole else (note,)

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        design = problem.rows.basis.design
        folds = [
            replace(problem, rows=Rows.open(s, design, self.weighting), solver="auto") for s in self.sources
        ]
        if problem.penalty is None or problem.penalty.strength != "auto":
            return Trial(None, self._predictions(folds, [solve(fold).coef[None] for fold in folds]))

        def attempt(grid: Grid) -> Trial:
            reached, paths = _paths(folds, grid)
            return Trial(reached, self._predictions(folds, paths))

        sample = replace(
            problem, rows=Rows.open(self._source(np.arange(self.chunk.size)), design, self.weighting)
        )
        grid = refit_grid(sample, Moments.of(sample.rows, None))
        return along(grid, attempt, lambda one: self.scores([one])[0])

    def scores(self, trials: list[Trial]) -> list[Scores]:
        columns, name = self.chunk.columns, self.weighting.weights
        weights = np.ones(self.y.size) if name is None else columns[name]
        held_out = HeldOut(self.y, weights, columns[COUNTS], self.members, self.spread)
        return held_out_scores(self.loss, [trial.held_out for trial in trials], held_out)

    def for_all_rows(self, grid: Grid) -> Grid:
        """The best strength falls as rows are added: a lasso's as 1/√n, and a ridge's as 1/n."""
        return Grid(grid.penalty, grid.multiples * self.share ** (0.5 if grid.penalty.l1_ratio else 1.0))

    def solve(self, problem: Problem) -> Estimate:
        return solve(problem)

    def _predictions(self, folds: list[Problem], paths: list[Floats]) -> Floats:
        predictions = np.zeros((len(paths[0]), self.chunk.size))
        for fold, path, index in zip(folds, paths, self.members, strict=True):
            basis = fold.rows.basis
            block = Block(self.chunk.take(index), basis.design, basis.centre, fitting=True)
            predictions[:, index] = [block.fitted(coef) + basis.response_shift[0] for coef in path]
        return predictions

    def _source(self, index: Ints) -> MemorySource:
        columns = {}
        for name, values in self.chunk.take(index).columns.items():
            width = values.shape[1] if not isinstance(values, Labels) and values.ndim > 1 else 1
            columns[name] = Column(values, index.size, self.types[name], width)
        return MemorySource(columns, threads=1)


def _paths(folds: list[Problem], grid: Grid) -> tuple[Grid, list[Floats]]:
    """The grid ends where a fold cannot be fitted: under so weak a penalty that it is nearly exact, say."""
    paths: list[list[Floats]] = []
    for fold in folds:
        paths.append([])
        try:
            for coef in refit_path(fold, map(grid.at, grid.multiples)):
                paths[-1].append(coef)
        except SolverError:
            if 2 * len(paths[-1]) < COARSE:
                raise
            grid = grid._replace(multiples=grid.multiples[: len(paths[-1])])
    return grid, [np.array(path[: grid.multiples.size]) for path in paths]
