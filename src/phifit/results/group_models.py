"""The fitted functions of many groups, as arrays, and prediction from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.categorical import UNSEEN, Category, as_labels
from phifit.data.columns import column_of
from phifit.data.open import is_table
from phifit.data.source import Chunk, Labels, Source
from phifit.design.matrix import MatrixDesign
from phifit.errors import DataError, OptionError, quoted
from phifit.linalg.estimability import Estimability
from phifit.models.linear import LinearModel, warn_undetermined
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.grouped import Grouped


@dataclass(frozen=True, eq=False)
class Stack:
    """The groups that share a design, by position. Each predicts (φ − shift[:-1])·slopes + shift[-1]."""

    design: Any
    members: Ints
    shift: Floats
    slopes: Floats
    estimability: Estimability | None = None

    def predict(self, chunk: Chunk, groups: Ints) -> Floats:
        """Rows × (the prediction, 1 if it is undetermined)."""
        width, at = self.slopes.shape[1], np.searchsorted(self.members, groups)
        shift, phi = self.shift[at], WorkingBasis.unshifted(self.design).evaluate_chunk(Block.dense, chunk)
        phi, out = phi - shift[:, :width], np.zeros((chunk.size, 2))
        out[:, 0] = np.einsum("ij,ij->i", phi, self.slopes[at]) + shift[:, width]
        if self.estimability is not None:
            out[:, 1] = self.estimability.undetermined_each(phi, at)
        return out

    @classmethod
    def of_one(cls, model: LinearModel, group: int) -> "Stack":
        """One group's own model."""
        basis, test = model.basis, model.estimability
        if test is not None:
            test = Estimability(test.probe * basis.scale, test.slack * basis.scale, test.floor)
        return cls(
            basis.design, np.array([group]), basis.centre[:1], (model.working * basis.scale)[None], test
        )

    @classmethod
    def of_many(cls, design: Any, members: Ints, solved: Grouped, at: Ints) -> "Stack":
        """The groups at `at` among those that were solved at once."""
        test = Estimability._make(values[at] for values in solved.estimability)
        return cls(design, members, solved.shift[at], solved.slopes[at], test if test.probe.any() else None)

    @classmethod
    def joined(cls, stacks: Sequence["Stack"]) -> "Stack":
        """Stacks that share a design, as one."""
        order = np.argsort(np.concatenate([one.members for one in stacks]))
        tests = [one.estimability or Estimability.everywhere(*one.slopes.shape) for one in stacks]
        fields = [
            (one.members, one.shift, one.slopes, *test) for one, test in zip(stacks, tests, strict=True)
        ]
        members, shift, slopes, *rest = (
            np.concatenate(arrays)[order] for arrays in zip(*fields, strict=True)
        )
        return cls(stacks[0].design, members, shift, slopes, Estimability(*rest) if rest[0].any() else None)


def predict_groups(
    stacks: tuple[Stack, ...], labels: tuple[str, ...], by: str, new: Any, given: Any
) -> Floats:
    """Each row's prediction by its group's model. The groups are `given`, or else in the column `by`."""
    design, known, codes = stacks[0].design, Category(labels), None
    if given is not None and not isinstance(given, str):
        source, values = design.open(new), column_of("by", given, label=True).values
        codes = _codes(known, values if isinstance(values, Labels) else values.astype(float), by)
        if source.size not in (None, codes.size):
            raise DataError(f"by has {codes.size:,} values for {source.size:,} rows. Give one for each.")
    elif (
        isinstance(design, MatrixDesign)
        or not (isinstance(new, Source) or is_table(new))
        or (given or by) == "(by)"
    ):
        raise OptionError("Say which group each new row is in: predict(new, by=values).")
    else:
        by = given or by
        source = design.open(new, keys=[by])
    # The last entry serves the rows without a group.
    stack_of = np.full(len(labels) + 1, -1)
    for number, stack in enumerate(stacks):
        stack_of[stack.members] = number
    width = max(stack.slopes.shape[1] for stack in stacks)
    parts = source.sweep(partial(_predict, stacks, stack_of, known, by, codes), width=4 * width)
    values, undetermined = np.concatenate(parts).T
    warn_undetermined(undetermined == 1)
    return np.where(undetermined == 1, np.nan, values)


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
    numbers, out = stack_of[groups], np.full((chunk.size, 2), np.nan)
    order = np.argsort(numbers, kind="stable")
    for index in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if index.size and (number := numbers[index[0]]) >= 0:
            out[index] = stacks[number].predict(chunk.take(index), groups[index])
    return [out]
