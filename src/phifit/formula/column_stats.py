"""What a formula needs to know of the data: levels, moments and quantiles of the rows that will be fitted."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.bases.categorical import as_labels
from phifit.data.distinct import Distinct
from phifit.data.source import Chunk, Labels, Source, has_value
from phifit.data.weighting import Weighting
from phifit.errors import DataError, FormulaError
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.syntax import Node
from phifit.formula.factors import MAX_COLUMNS
from phifit.formula.leja import candidates_of, thinned

#: With this many rows, a column that never repeats a label is taken for an identifier.
_IDENTIFIER_ROWS = 20


class Moments(NamedTuple):
    """A variable's total count, mean, root of the sum of squared deviations, and extremes."""

    total_weight: float
    mean: float
    root: float
    least: float
    greatest: float
    #: Values among which to choose a polynomial's nodes.
    candidates: Floats

    @property
    def deviation(self) -> float:
        """The sample standard deviation. Counts that sum to one or less are shares, not a sample size."""
        return self.root / math.sqrt(self.total_weight - 1 if self.total_weight > 1 else self.total_weight)


class Findings(NamedTuple):
    """One sweep's result."""

    rows: int
    total_weight: float
    moments: Mapping[Node, Moments]
    labels: Mapping[str, frozenset[str]]


class ColumnStats(NamedTuple):
    """The rows of `source` that carry weight and have a value in each of `columns`."""

    source: Source
    weighting: Weighting
    columns: tuple[str, ...]

    def sweep(self, variables: Sequence[Node], categories: Sequence[str]) -> Findings:
        """The moments of `variables` and the labels of `categories`, in one sweep."""
        visit = partial(_findings, self.weighting, self.columns, tuple(variables), tuple(categories))
        found = self.source.sweep(visit, _merged)
        if not found.rows:
            raise DataError(
                "There are no rows to fit: the data is empty, or every row has a missing value or a zero "
                "weight. Check the columns that the formula uses."
            )
        for name, labels in found.labels.items():
            if len(labels) == found.rows == found.total_weight >= _IDENTIFIER_ROWS:
                raise _identifier(name, f"a different label in each of its {found.rows:,} rows")
        return found

    def preview(self, variables: Sequence[Node]) -> list[Floats]:
        """The values of `variables` in a few of the rows, without a sweep."""
        chunk = _usable(self.weighting, self.columns, self.source.preview())
        return [evaluate(variable, chunk) for variable in variables]

    def quantiles(self, variable: Node, levels: Floats) -> Floats:
        """The exact quantiles of `variable`."""
        from phifit.data.order_statistics import weighted_quantiles

        values = partial(_values, self.weighting, self.columns, variable)
        return weighted_quantiles(self.source, values, levels)

    def repeated_values(self, variable: Node) -> Floats | None:
        """The distinct values of `variable`, if they are few and rows share them."""
        (some,) = self.preview([variable])
        if self.weighting.counts is None and np.unique(some).size == some.size > 0:
            return None
        distinct = Distinct.of(self.source, partial(_values_alone, self.weighting, self.columns, variable))
        return distinct.values if distinct.complete else None


def _usable(weighting: Weighting, columns: tuple[str, ...], chunk: Chunk) -> Chunk:
    chunk, _ = weighting.apply(chunk)
    complete = np.ones(chunk.size, dtype=bool)
    for name in columns:
        complete &= has_value(chunk.columns[name])
    return chunk if complete.all() else chunk.take(np.flatnonzero(complete))


def _counts(weighting: Weighting, chunk: Chunk) -> Floats | None:
    return None if weighting.counts is None else chunk.columns[weighting.counts]


def _values(
    weighting: Weighting, columns: tuple[str, ...], variable: Node, chunk: Chunk
) -> tuple[Floats, Floats | None]:
    chunk = _usable(weighting, columns, chunk)
    return evaluate(variable, chunk), _counts(weighting, chunk)


def _values_alone(weighting: Weighting, columns: tuple[str, ...], variable: Node, chunk: Chunk) -> Floats:
    return _values(weighting, columns, variable, chunk)[0]


def _findings(
    weighting: Weighting,
    columns: tuple[str, ...],
    variables: tuple[Node, ...],
    categories: tuple[str, ...],
    chunk: Chunk,
) -> Findings:
    chunk = _usable(weighting, columns, chunk)
    if not chunk.size:
        return Findings(0, 0.0, {}, {})
    counts = _counts(weighting, chunk)
    total_weight = float(chunk.size if counts is None else counts.sum())
    moments = {variable: _moments(evaluate(variable, chunk), counts, total_weight) for variable in variables}
    return Findings(chunk.size, total_weight, moments, {name: _labels(name, chunk) for name in categories})


def _moments(values: Floats, counts: Floats | None, total_weight: float) -> Moments:
    """Worked between 0 and 1, so that no offset cancels and no square leaves the range of floating point."""
    least, greatest = float(values.min()), float(values.max())
    extent = (greatest - least) or 1.0
    unit = values - least
    unit /= extent
    mean = float(unit.sum() if counts is None else counts @ unit) / total_weight
    unit -= mean
    squares = float(unit @ (unit if counts is None else counts * unit))
    return Moments(
        total_weight,
        least + mean * extent,
        math.sqrt(squares) * extent,
        least,
        greatest,
        candidates_of(values),
    )


def _labels(name: str, chunk: Chunk) -> frozenset[str]:
    column = chunk.columns[name]
    labels = column if isinstance(column, Labels) else as_labels(evaluate(Node("column", name), chunk))
    used = np.flatnonzero(np.bincount(labels.codes))[: MAX_COLUMNS + 1]
    return _few(name, frozenset([labels.levels[code] for code in used.tolist()]))


def _few(name: str, labels: frozenset[str]) -> frozenset[str]:
    if len(labels) > MAX_COLUMNS:
        raise _identifier(name, f"more than {MAX_COLUMNS:,} levels, which is the limit")
    return labels


def _identifier(name: str, evidence: str) -> FormulaError:
    return FormulaError(
        f'Column "{name}" has {evidence}. It looks like an identifier, and cannot serve as a category. '
        f'Leave it out, as in "y ~ . - {Node("column", name)}", or convert it to numbers if it holds them.'
    )


def _merged(left: Findings, right: Findings) -> Findings:
    if not left.rows or not right.rows:
        return left if left.rows else right
    moments = {key: _pooled(value, right.moments[key]) for key, value in left.moments.items()}
    labels = {name: _few(name, seen | right.labels[name]) for name, seen in left.labels.items()}
    return Findings(left.rows + right.rows, left.total_weight + right.total_weight, moments, labels)


def _pooled(a: Moments, b: Moments) -> Moments:
    """The update of Chan, Golub and LeVeque."""
    count, step = a.total_weight + b.total_weight, b.mean - a.mean
    root = math.hypot(a.root, b.root, step * math.sqrt(a.total_weight * (b.total_weight / count)))
    mean = a.mean + step * (b.total_weight / count)
    return Moments(
        count,
        mean,
        root,
        min(a.least, b.least),
        max(a.greatest, b.greatest),
        thinned(a.candidates, b.candidates),
    )
