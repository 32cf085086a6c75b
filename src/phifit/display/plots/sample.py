"""The rows that a picture shows: all of a small data set, or else a random sample and the extremes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.compiled.hashing import stream, uniform
from phifit.display.formatting import count
from phifit.display.plots.space import Space
from phifit.inference.diagnostics.per_row import is_ordinary, places, row_measures, stacked
from phifit.inference.errors.known_spread import spread_power
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule

#: More points than this only fill the picture with ink.
RANDOM_ROWS = 5_000
#: A sample of many inputs has fewer rows, so that it stays within this many values.
CELLS, FEWEST_ROWS = 2_000_000, 200
#: The rows kept from each end of the residuals and from the top of the leverages, and of those flagged.
EXTREME_ROWS, FLAGGED_ROWS = 10, 200
#: The inputs whose least and greatest values, or whose every level, are sure to be kept.
BOUNDED_INPUTS = 24
#: The median of |z| for a standard normal z.
NORMAL_MAD = 0.6744897501960817

#: Figures for each row of a block: any of "fitted", "residual", "standardized", "leverage" and "outlier";
#: and "severity", the size of a flagged row's t residual.
Measure = Callable[[Block], Mapping[str, Any]]


class Points(NamedTuple):
    """Rows of the data. `figures` has "y", "row", "count", "draw", "line" for a file, and what was measured.

    A row is in the random sample if its "draw" is below `share`.
    """

    inputs: Floats
    figures: dict[str, Any]
    share: float
    total: int
    #: How many of all the rows are flagged.
    outliers: int = 0
    #: What limits the search for them.
    caveats: tuple[Note, ...] = ()
    #: The number of coefficients, where Cook's distance has a meaning.
    rank: float = 0

    @property
    def size(self) -> int:
        return len(self.inputs)

    @property
    def random(self) -> Mask:
        return self.figures["draw"] < self.share

    @property
    def flagged(self) -> Mask:
        return self.figures.get("outlier", np.zeros(self.size, bool))

    @property
    def worst_flagged(self) -> Ints:
        """The flagged rows, ranked as the notes rank them."""
        return _worst_first(self.figures | {"outlier": self.flagged})

    @property
    def searched(self) -> bool:
        """Whether outliers were looked for."""
        return "outlier" in self.figures

    @property
    def remark(self) -> str:
        return "" if self.share >= 1 else f"{count(self.size)} of {count(self.total)} rows, with the extremes"

    def place(self, index: int) -> str:
        word = "line" if "line" in self.figures else "row"
        return f"{word} {self.figures[word][index]}"

    def take(self, index: Ints) -> "Points":
        figures = {name: values[index] for name, values in self.figures.items()}
        return self._replace(inputs=self.inputs[index], figures=figures)

    def standardized(self) -> "Points":
        """Where a fit has no scale, or one of zero, the residuals are measured by their typical size."""
        if np.isfinite(self.figures.get("standardized", np.nan)).any():
            return self
        residuals = self.figures.get("weighted", self.figures["residual"])
        sizes = np.abs(residuals[self.random])
        scale = np.median(sizes) / NORMAL_MAD or sizes.mean() or 1.0
        return self._replace(figures={**self.figures, "standardized": residuals / scale})


def measured_sample(problem: Problem, estimate: Estimate, space: Space, rule: "OutlierRule | None") -> Points:
    """A sample that is sure to hold the extreme residuals and leverages, and rows that `rule` flags."""
    points = sample(problem.rows, space, partial(_measured, row_measures(problem, estimate), rule))
    points = _with_spread(points, problem, estimate)
    rank = estimate.df if is_ordinary(problem, estimate) else 0
    return points.standardized()._replace(caveats=rule.notes if rule else (), rank=rank)


def _with_spread(points: Points, problem: Problem, estimate: Estimate) -> Points:
    """A weighted fit's points get their "weighted" residual and, where that is known, their "spread"."""
    if "weight" not in points.figures:
        return points
    relative = points.figures["weight"] ** (-1 / spread_power(problem.loss))
    figures = {"weighted": points.figures["residual"] / relative}
    if unit := 1.0 if problem.rows.weighting.known_spread else estimate.scale:
        figures["spread"] = unit * relative
    return points._replace(figures=points.figures | figures)


def _measured(measure: Measure, rule: "OutlierRule | None", block: Block) -> dict[str, Any]:
    found, names = measure(block), ("fitted", "residual", "leverage", "standardized")
    figures = {name: found[name] for name in names if name in found}
    if rule is None:
        return figures
    flags, severity = rule.flags(block), np.zeros(block.size)
    if flags.any():
        severity[flags] = np.abs(rule.scores(block.subset(np.flatnonzero(flags))))
    return figures | {"outlier": flags, "severity": severity}


def sample(rows: Rows, space: Space, measure: Measure | None, response: int = 0) -> Points:
    """One sweep, which holds no more than the sample at any time."""
    total = rows.totals.size
    share = min(RANDOM_ROWS, max(CELLS // (len(space.inputs) + 1), FEWEST_ROWS)) / total
    return rows.sweep(partial(_of_block, space, measure, response, share, total), partial(_merged, space))


def _of_block(
    space: Space, measure: Measure | None, response: int, share: float, total: int, block: Block
) -> Points:
    y, positions = block.design.response(block.chunk), block.positions()
    figures = {
        **(measure(block) if measure else {}),
        "y": y if y.ndim == 1 else y[:, response],
        **places(block),
        **({} if block.weights is None else {"weight": block.weights}),
        "count": np.broadcast_to(1.0, block.size) if block.counts is None else block.counts,
        "draw": uniform(positions, stream(0, "picture")),
    }
    index = _chosen(space, space.columns(block.chunk, BOUNDED_INPUTS), figures, share)
    kept = {name: values[index] for name, values in figures.items()}
    return Points(
        space.matrix(block.chunk.take(index)),
        kept,
        share,
        total,
        int(np.count_nonzero(figures.get("outlier", 0))),
    )


def _merged(space: Space, left: Points, right: Points) -> Points:
    figures = stacked([left.figures, right.figures])
    both = left._replace(
        inputs=np.concatenate([left.inputs, right.inputs]),
        figures=figures,
        outliers=left.outliers + right.outliers,
    )
    return both.take(_chosen(space, list(both.inputs.T[:BOUNDED_INPUTS]), figures, both.share))


def _chosen(space: Space, columns: Sequence[Floats], figures: Mapping[str, Any], share: float) -> Ints:
    """Each rule picks from a union what it would pick from the whole, so the blocks' cuts do not matter."""
    keep = figures["draw"] < share
    if keep.all():
        return np.arange(keep.size)
    for column, values in zip(space.inputs, columns, strict=False):
        ends = [values.argmin(), values.argmax()]
        keep[np.unique(values, return_index=True)[1] if column.levels else ends] = True
    keep[[figures["y"].argmin(), figures["y"].argmax()]] = True
    for name, sign in ("standardized", 1), ("standardized", -1), ("leverage", -1):
        if name in figures:
            keep[_least(sign * figures[name], EXTREME_ROWS)] = True
    if "outlier" in figures:
        flagged = np.flatnonzero(figures["outlier"])
        keep[flagged[_least(figures["draw"][flagged], FLAGGED_ROWS)]] = True
        keep[_worst_first(figures)[:EXTREME_ROWS]] = True
    return np.flatnonzero(keep)


def _worst_first(figures: Mapping[str, Any]) -> Ints:
    flagged = np.flatnonzero(figures["outlier"])
    sizes = figures.get("severity", figures.get("standardized", figures["outlier"] * 1.0))[flagged]
    return flagged[np.lexsort((figures["row"][flagged], -np.abs(sizes)))]


def _least(values: Floats, size: int) -> Ints:
    return np.argpartition(values, size)[:size] if values.size > size else np.arange(values.size)
