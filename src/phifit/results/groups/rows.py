"""The rows that groups were fitted to, read again for residuals and ranges without fitting any again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, dense
from phifit.data.groups import Grouping, key_positions
from phifit.data.source import Chunk, Labels, Source, T, has_value
from phifit.data.weighting import COMPUTED, Weighting
from phifit.errors import DataError
from phifit.notes import Note
from phifit.results.groups.models import Stack, by_stack
from phifit.results.own_rows import RowValues

CHANGED = Note("data_changed", "The data has changed since the groups were fitted. Fit them again.")
#: Every so many values are summed apart, so that a checksum sees a change of order.
STRIDE = 7


class Used(NamedTuple):
    """Rows that entered a fit, with the position of each one's group."""

    chunk: Chunk
    groups: Ints
    observed: Floats
    fitted: Floats


class GroupRows(NamedTuple):
    """`digest` is the source's `checksum` when it was fitted, if that cost no pass over a file."""

    source: Source
    grouping: Grouping
    weighting: Weighting
    digest: int | None

    @classmethod
    def of(cls, source: Source, grouping: Grouping, weighting: Weighting) -> "GroupRows":
        return cls(source, grouping, weighting, source.sweep(checksum) if source.resident else None)

    def values(self, stacks: Sequence[Stack], residuals: bool) -> RowValues:
        return RowValues.placed(self.source, self._sweep(stacks, partial(_values, residuals)))

    def extents(self, stacks: Sequence[Stack]) -> dict[str, Floats]:
        """Groups × (least, greatest) for each numeric input; NaN for a group without a fit."""
        design = stacks[0].design
        names = [name for name, column in design.types.items() if column.kind != "label"]
        if design.stacked and len(names) > 1:  # Only a curve has a use for them.
            return {}
        found = np.full((len(names), len(self.grouping.keys), 2), np.nan)
        for groups, ends in self._sweep(stacks, partial(_extents, ["X"] if design.stacked else names)):
            found[:, groups, 0] = np.fmin(found[:, groups, 0], ends[0])
            found[:, groups, 1] = np.fmax(found[:, groups, 1], ends[1])
        return dict(zip(names, found, strict=True))

    def _sweep(self, stacks: Sequence[Stack], function: Callable[[Used], T]) -> list[T]:
        visit = partial(_visit, stacks, self.grouping, self.weighting, function)
        parts, digest = self.source.sweep(visit, width=4 * max(stack.slopes.shape[1] for stack in stacks))
        if self.digest is not None and (digest - self.digest) % 2**64:
            raise DataError(CHANGED)
        return parts


def checksum(chunk: Chunk) -> int:
    """A sum over the numbers' bits which does not depend on how the rows are cut into chunks.

    Labels were copied when they were read, and so count only by whether they are there.
    """
    total = 0
    rows = chunk.rows
    some = slice(-rows % STRIDE, None, STRIDE) if isinstance(rows, int) else rows % STRIDE == 0
    for column in chunk.columns.values():
        if isinstance(column, Labels):
            total += int(np.count_nonzero(column.codes >= 0))
        elif isinstance(column, np.ndarray):
            bits = column.view(np.uint64)
            total += int(bits.sum()) + int(bits[some].sum())
        else:
            total += int(column.data.view(np.uint64).sum())
    return total


def _visit(
    stacks: Sequence[Stack],
    grouping: Grouping,
    weighting: Weighting,
    function: Callable[[Used], T],
    whole: Chunk,
) -> tuple[list[T], int]:
    groups, parts = key_positions(whole.columns[grouping.by], grouping.keys), []
    for stack, index in by_stack(stacks, len(grouping.keys), groups):
        # A level that only incomplete rows have is one that the fit never saw.
        chunk = weighed(weighting, whole.take(index))._replace(lenient=True)
        own = key_positions(chunk.columns[grouping.by], grouping.keys)
        observed, fitted = stack.design.response(chunk), stack.predict(chunk, own)[:, 0]
        if (at := np.flatnonzero(~np.isnan(observed - fitted))).size < chunk.size:
            chunk, own, observed, fitted = chunk.take(at), own[at], observed[at], fitted[at]
        parts.append(function(Used(chunk, own, observed, fitted)))
    return parts, checksum(whole)


def weighed(weighting: Weighting, chunk: Chunk) -> Chunk:
    """The rows that carry weight. A rule's weights are in no column."""
    if weighting.weights != COMPUTED or (rule := weighting.rule) is None:
        return weighting.apply(chunk)[0]
    from phifit.expressions.weight_rule import reads_fitted, rule_columns, rule_values

    chunk = weighting._replace(weights=None).apply(chunk)[0]
    columns = rule_columns(rule, chunk)
    kept = np.all([np.ones(chunk.size, bool), *map(has_value, columns.values())], axis=0)
    if not reads_fitted(rule):
        kept &= rule_values(rule, columns, np.zeros(chunk.size)) > 0
    return chunk.take(np.flatnonzero(kept))


def _values(residuals: bool, used: Used) -> tuple[Ints, Floats]:
    return used.chunk.positions(), used.observed - used.fitted if residuals else used.fitted


def _extents(names: Sequence[str], used: Used) -> tuple[Ints, Floats]:
    """The groups that are there, and (least, greatest) × inputs × groups."""
    groups, at = np.unique(used.groups, return_inverse=True)
    ends = np.full((2, len(names), groups.size), np.nan)
    for k, name in enumerate(names):
        column = used.chunk.columns[name]
        values = dense(column).ravel()
        np.fmin.at(ends[0, k], at, values)
        np.fmax.at(ends[1, k], at, values)
    return groups, ends
