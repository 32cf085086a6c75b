"""The fitted functions of many groups, as arrays, and prediction from them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.columns import column_of
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, Labels
from phifit.errors import DataError, OptionError, quoted
from phifit.features.categorical import UNSEEN, Category, as_labels
from phifit.features.matrix import MatrixDesign
from phifit.linalg.basis import Basis
from phifit.linalg.block import Block


@dataclass(frozen=True, eq=False)
class Stack:
    """The groups that share a design, by position. Each predicts (φ − shift[:-1])·slopes + shift[-1]."""

    design: Any
    members: Ints
    shift: Floats
    slopes: Floats

    def predict(self, chunk: Chunk, groups: Ints) -> Floats:
        width, at = self.slopes.shape[1], np.searchsorted(self.members, groups)
        shift, phi = self.shift[at], Basis.unshifted(self.design).evaluate_chunk(Block.dense, chunk)
        return np.einsum("ij,ij->i", phi - shift[:, :width], self.slopes[at]) + shift[:, width]


def predict_groups(
    stacks: tuple[Stack, ...], labels: tuple[str, ...], by: str, new: Any, given: Any
) -> Floats:
    """Each row's prediction by its group's model. The groups are `given`, or else in the column `by`."""
    design, known = stacks[0].design, Category(labels)
    source, codes = design.open(new), None
    if given is not None and not isinstance(given, str):
        values = column_of("by", given, label=True).values
        codes = _codes(known, values if isinstance(values, Labels) else values.astype(float), by)
        if source.size not in (None, codes.size):
            raise DataError(f"by has {codes.size:,} values for {source.size:,} rows. Give one for each.")
    elif isinstance(design, MatrixDesign) or not is_table(new) or (given or by) == "(by)":
        raise OptionError("Say which group each new row is in: predict(new, by=values).")
    else:
        by = given or by
        text = [name for name, column in design.types.items() if column.kind == "label"]
        extra = [by] * (by not in design.inputs)
        source = open_table(new).select([*design.inputs, *extra], labels=[*text, *extra])
    # The last entry serves the rows without a group.
    stack_of = np.full(len(labels) + 1, -1)
    for number, stack in enumerate(stacks):
        stack_of[stack.members] = number
    width = max(stack.slopes.shape[1] for stack in stacks)
    return np.concatenate(
        source.sweep(partial(_predict, stacks, stack_of, known, by, codes), width=4 * width)
    )


def _codes(known: Category, column: Any, by: str) -> Ints:
    if not isinstance(column, Labels) and np.isinf(column).any():
        raise DataError(f'"{by}" holds an infinite value, which names no group.')
    labels = as_labels(column)
    codes = known.codes(labels)
    if codes.min(initial=0) == UNSEEN:
        raise DataError(
            f'"{by}" has "{labels.levels[labels.codes[codes.argmin()]]}", a group that the fit never saw. '
            f"The groups are {quoted(known.levels)}."
        )
    return codes


def _predict(
    stacks: tuple[Stack, ...], stack_of: Ints, known: Category, by: str, codes: Ints | None, chunk: Chunk
) -> list[Floats]:
    groups = _codes(known, chunk.columns[by], by) if codes is None else codes[chunk.positions()]
    numbers, out = stack_of[groups], np.full(chunk.size, np.nan)
    order = np.argsort(numbers, kind="stable")
    for index in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if index.size and (number := numbers[index[0]]) >= 0:
            out[index] = stacks[number].predict(chunk.take(index), groups[index])
    return [out]
