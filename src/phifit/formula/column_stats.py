"""What a formula needs to know of the data: levels, moments and quantiles of the rows that will be fitted."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.bases.arguments import MAX_COLUMNS
from phifit.bases.base import Basis
from phifit.bases.categorical import labels_of
from phifit.data.distinct import Distinct
from phifit.data.groups import in_order
from phifit.data.source import Chunk, Source, has_value
from phifit.data.weighting import Weighting
from phifit.errors import DataError, FormulaError
from phifit.expressions.arithmetic import LEARNT, evaluate, learnt_from
from phifit.expressions.building import number
from phifit.expressions.conditions import typed
from phifit.expressions.syntax import Node
from phifit.formula.leja import candidates_of, thinned
from phifit.notes import Note

#: With this many rows, a column that never repeats a label is taken for an identifier.
_IDENTIFIER_ROWS = 20
NO_ROWS = (
    "There are no rows to fit: the data is empty, or every row has a missing value or a zero weight. Check "
    "the columns that the formula uses."
)


class VariableSummary(NamedTuple):
    """A variable's total count, mean, root of the sum of squared deviations, and extremes."""

    total_weight: float
    mean: float
    root: float
    least: float
    greatest: float
    #: Values among which to choose a polynomial's nodes.
    candidates: Floats


class Findings(NamedTuple):
    """One sweep's result."""

    rows: int
    total_weight: float
    moments: list[VariableSummary]
    labels: Mapping[str, frozenset[str]]


class ColumnStats:
    """The `Statistics` of the rows of `source` that carry weight and have a value in each of `columns`."""

    def __init__(self, source: Source, weighting: Weighting, columns: tuple[str, ...]) -> None:
        self.source, self.usable = source, Usable(weighting, columns)
        self.moments: dict[Node, VariableSummary] = {}
        self.labels: dict[str, frozenset[str]] = {}
        self.notes: list[Note] = []
        self._medians: dict[Node, float] = {}
        self.chosen: Mapping[Node, Basis] = {}

    def learn(
        self, variables: Sequence[Node], categories: Sequence[Node] = (), tested: Sequence[Node] = ()
    ) -> None:
        """Find the moments of `variables`, of what they centre or scale, and the labels of `categories`.

        The columns that are `tested` for some labels are like categories, but may be identifiers.
        One sweep finds them all, and one more is made for each level at which they depend on one another.
        """
        inners = (inner for tree in (*variables, *categories) for inner in learnt_from(tree))
        wanted, unlabelled = dict.fromkeys([*inners, *variables]), [*categories, *tested]
        while (waiting := [node for node in wanted if node not in self.moments]) or unlabelled:
            ready = [node for node in waiting if all(inner in self.moments for inner in learnt_from(node))]
            labelled = {x.label: self.resolved(x) for x in unlabelled if {*learnt_from(x)} <= {*self.moments}}
            visit = partial(_findings, self.usable, list(map(self.resolved, ready)), labelled)
            found = self.source.sweep(visit, _merged)
            if not found.rows:
                raise DataError("no_rows", NO_ROWS)
            for name, labels in found.labels.items():
                distinct = len(labels) == found.rows == found.total_weight >= _IDENTIFIER_ROWS
                if distinct and Node("column", name) not in tested:
                    raise identifier(name, f"a different label in each of its {found.rows:,} rows")
            self.moments |= zip(ready, found.moments, strict=True)
            self.labels |= found.labels
            unlabelled = [node for node in unlabelled if node.label not in labelled]

    def resolved(self, tree: Node) -> Node:
        """`tree` with numbers in the place of what is learnt, and of dates that it compares with."""
        if not tree.args:
            return tree
        if (name := tree.function) not in LEARNT:
            tree = typed(self.source.types, tree)
            return tree._replace(args=tuple(map(self.resolved, tree.args)))
        x = tree.args[0]
        count, mean, root, least, greatest, _ = self.moments[x]
        if name == "median" and x not in self._medians:
            self._medians[x] = float(self.quantiles(x, np.array([0.5]))[0])
        known = {"mean": mean, "min": least, "max": greatest, "median": self._medians.get(x)}
        if (value := known.get(name)) is not None:
            return number(value)
        shift = Node("sum", "+" if mean < 0 else "-", (self.resolved(x), Node("number", abs(mean))))
        if name == "center":
            return shift
        # R divides by n − 1, where NumPy and patsy divide by n.
        sample = self.deviation(x, tree)
        spread = number(sample if name in ("scale", "sd") else root / math.sqrt(count))
        return spread if name in ("sd", "std") else Node("product", "/", (shift, spread))

    def preview(self, variables: Sequence[Node]) -> list[Floats]:
        """The values of `variables` in a few of the rows, without a sweep."""
        chunk, _ = self.usable.rows(self.source.preview())
        return [evaluate(variable, chunk) for variable in variables]

    def extent(self, variable: Node, user: Node | None = None) -> tuple[float, float]:
        least, greatest = self.moments[variable].least, self.moments[variable].greatest
        if user and least == greatest:
            text = f"{user} needs {variable} to vary, but it is always {least:g}. Remove it."
            raise DataError("constant_variable", text, term=str(user))
        return least, greatest

    def deviation(self, variable: Node, user: Node) -> float:
        """That of a sample. Counts that sum to one or less are shares, not a sample size."""
        self.extent(variable, user)
        count, _, root, *_ = self.moments[variable]
        return root / math.sqrt(count - 1 if count > 1 else count)

    def quantiles(self, variable: Node, levels: Floats, distinct: bool = False) -> Floats:
        from phifit.data.order_statistics import weighted_quantiles

        if distinct and (listed := self._distinct(variable)).complete:
            return np.quantile(listed.values, levels)
        values = np.where(levels < 1, *self.extent(variable))
        if (inner := (levels > 0) & (levels < 1)).any():
            of_chunk = partial(self.usable.counted, self.resolved(variable))
            values[inner] = weighted_quantiles(self.source, of_chunk, levels[inner])
        return values.clip(*self.extent(variable))

    def tied_values(self, variable: Node) -> Floats | None:
        (some,) = self.preview([self.resolved(variable)])
        if self.usable.weighting.counts is None and np.unique(some).size == some.size > 0:
            return None
        distinct = self._distinct(variable)
        return distinct.values if distinct.size < self.moments[variable].total_weight else None

    def levels(self, name: str) -> list[str]:
        seen, column = list(self.labels[name]), self.source.types.get(name)
        return [seen[position] for position in in_order(seen, column and column.order)]

    def _distinct(self, variable: Node) -> Distinct:
        return Distinct.of(self.source, partial(self.usable.values, self.resolved(variable)))


class Usable(NamedTuple):
    weighting: Weighting
    columns: tuple[str, ...]

    def rows(self, chunk: Chunk) -> tuple[Chunk, Floats | None]:
        """The rows that will be fitted, and their counts."""
        chunk, _ = self.weighting.apply(chunk)
        complete = np.ones(chunk.size, dtype=bool)
        for name in self.columns:
            complete &= has_value(chunk.columns[name])
        chunk = chunk if complete.all() else chunk.take(np.flatnonzero(complete))
        return chunk, None if self.weighting.counts is None else chunk.columns[self.weighting.counts]

    def counted(self, variable: Node, chunk: Chunk) -> tuple[Floats, Floats | None]:
        chunk, counts = self.rows(chunk)
        return evaluate(variable, chunk), counts

    def values(self, variable: Node, chunk: Chunk) -> Floats:
        return self.counted(variable, chunk)[0]


def _findings(
    usable: Usable, variables: list[Node], categories: Mapping[str, Node], chunk: Chunk
) -> Findings:
    chunk, counts = usable.rows(chunk)
    if not chunk.size:
        return Findings(0, 0.0, [], {})
    total_weight = float(chunk.size if counts is None else counts.sum())
    moments = [_moments(evaluate(variable, chunk), counts, total_weight) for variable in variables]
    labels = {name: _labels(name, variable, chunk) for name, variable in categories.items()}
    return Findings(chunk.size, total_weight, moments, labels)


def _moments(values: Floats, counts: Floats | None, total_weight: float) -> VariableSummary:
    """Worked between 0 and 1, so that no offset cancels and no square leaves the range of floating point."""
    least, greatest = float(values.min()), float(values.max())
    extent = (greatest - least) or 1.0
    unit = values - least
    unit /= extent
    mean = float(unit.sum() if counts is None else counts @ unit) / total_weight
    unit -= mean
    root = math.sqrt(unit @ (unit if counts is None else counts * unit)) * extent
    return VariableSummary(total_weight, least + mean * extent, root, least, greatest, candidates_of(values))


def _labels(name: str, variable: Node, chunk: Chunk) -> frozenset[str]:
    labels = labels_of(variable, chunk)
    used = np.flatnonzero(np.bincount(labels.codes))[: MAX_COLUMNS + 1]
    return _few(name, frozenset([labels.levels[code] for code in used.tolist()]))


def _few(name: str, labels: frozenset[str]) -> frozenset[str]:
    if len(labels) > MAX_COLUMNS:
        raise identifier(name, f"more than {MAX_COLUMNS:,} levels, which is the limit unless it is absorbed")
    return labels


def identifier(name: str, evidence: str) -> FormulaError:
    return FormulaError(
        "identifier_column",
        f'Column "{name}" has {evidence}. It looks like an identifier, and cannot serve as a category. '
        f'Leave it out, as in "y ~ . - {Node("column", name)}", or convert it to numbers if it holds them.',
        column=name,
    )


def _merged(left: Findings, right: Findings) -> Findings:
    if not left.rows or not right.rows:
        return left if left.rows else right
    moments = list(map(_pooled, left.moments, right.moments))
    labels = {name: _few(name, seen | right.labels[name]) for name, seen in left.labels.items()}
    return Findings(left.rows + right.rows, left.total_weight + right.total_weight, moments, labels)


def _pooled(a: VariableSummary, b: VariableSummary) -> VariableSummary:
    """The update of Chan, Golub and LeVeque."""
    count, step = a.total_weight + b.total_weight, b.mean - a.mean
    root = math.hypot(a.root, b.root, step * math.sqrt(a.total_weight * (b.total_weight / count)))
    mean = a.mean + step * (b.total_weight / count)
    extremes = min(a.least, b.least), max(a.greatest, b.greatest)
    return VariableSummary(count, mean, root, *extremes, thinned(a.candidates, b.candidates))
