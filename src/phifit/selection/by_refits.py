"""Cross-validating any loss, by fitting each fold of a sample that is held in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.joining import joined_chunks
from phifit.data.memory import Column, MemorySource
from phifit.data.source import Chunk, Labels
from phifit.errors import SolverError
from phifit.linalg.block import Block
from phifit.linalg.hashing import stream, uniform
from phifit.linalg.rows import Rows
from phifit.selection.folds import Folds
from phifit.selection.losses import SCORE_NAMES, held_out_scores
from phifit.selection.path import refit_path
from phifit.selection.strengths import COARSE, Grid, refit_grid
from phifit.selection.trial import Scores, Trial, along
from phifit.solvers.choose import solve
from phifit.solvers.estimate import Estimate, Problem
from phifit.solvers.penalised.regularise import Moments

#: Rows that are cross-validated: at least so many, and so many for each column.
SAMPLE_ROWS, ROWS_PER_COLUMN = 20_000, 100


class ByRefits:
    """Scores by the problem's own loss. A trial holds the held-out residual of every row of the sample."""

    nests = False

    def __init__(self, folds: Folds, problem: Problem) -> None:
        rows = problem.rows
        self.loss, self.score_name = problem.loss, SCORE_NAMES[problem.loss.family]
        self.types, self.weighting = rows.source.types, rows.weighting
        wanted, size = max(SAMPLE_ROWS, ROWS_PER_COLUMN * rows.width), rows.census.size
        self.chunk = joined_chunks(
            rows.sweep(partial(_sampled, wanted / size, stream(problem.seed, "sample to tune")))
        )
        self.share = self.chunk.size / size
        self.members = [index for index in folds.members(self.chunk) if index.size]
        self.filled = len(self.members)
        folds.check(self.filled)
        self.sources = [
            self._source(np.setdiff1d(np.arange(self.chunk.size), index)) for index in self.members
        ]
        note = f"The choice was made on a random sample of {self.chunk.size:,} of the {size:,} rows."
        self.notes = (note,) if self.share < 1 else ()

    def trial(self, problem: Problem, columns: Ints | None = None) -> Trial:
        design = problem.rows.basis.design
        folds = [
            replace(problem, rows=Rows.open(s, design, self.weighting), solver="auto") for s in self.sources
        ]
        if problem.penalty is None or problem.penalty.strength != "auto":
            return Trial(None, self._residuals(folds, [solve(fold).coef[None] for fold in folds]))

        def attempt(grid: Grid) -> Trial:
            reached, paths = _paths(folds, grid)
            return Trial(reached, self._residuals(folds, paths))

        sample = replace(
            problem, rows=Rows.open(self._source(np.arange(self.chunk.size)), design, self.weighting)
        )
        grid = refit_grid(sample, Moments.of(sample.rows, None))
        return along(grid, attempt, lambda one: self.scores([one])[0])

    def scores(self, trials: list[Trial]) -> list[Scores]:
        ones = np.ones(self.chunk.size)
        weights, counts = (ones if name is None else self.chunk.columns[name] for name in self.weighting[:2])
        return held_out_scores(self.loss, [trial.held_out for trial in trials], weights, counts, self.members)

    def for_all_rows(self, grid: Grid) -> Grid:
        """The best strength falls as rows are added: a lasso's as 1/√n, and a ridge's as 1/n."""
        return Grid(grid.penalty, grid.multiples * self.share ** (0.5 if grid.penalty.l1_ratio else 1.0))

    def solve(self, problem: Problem) -> Estimate:
        return solve(problem)

    def _residuals(self, folds: list[Problem], paths: list[Floats]) -> Floats:
        residuals = np.empty((len(paths[0]), self.chunk.size))
        for fold, path, index in zip(folds, paths, self.members, strict=True):
            basis = fold.rows.basis
            block = Block(self.chunk.take(index), basis.design, basis.centre, fitting=True)
            residuals[:, index] = [block.residuals(coef) for coef in path]
        return residuals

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


def _sampled(share: float, key: int, block: Block) -> list[Chunk]:
    return [block.chunk.take(np.flatnonzero(uniform(block.positions(), key) < share))]
