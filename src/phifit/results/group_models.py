"""The fitted functions of many groups, as arrays, and prediction from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.bases.categorical import UNSEEN, Category, as_labels
from phifit.data.arrays import open_columns
from phifit.data.expected import check_types, select_as
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, ColumnType, Labels, Source
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, quoted
from phifit.expressions.arithmetic import evaluate
from phifit.linalg.estimability import Estimability
from phifit.models.linear import LinearModel, warn_undetermined
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.grouped import Grouped

if TYPE_CHECKING:
    from phifit.models.equation import EquationModel
    from phifit.nonlinear.design import EquationDesign

#: The name of a column of keys that came as an array.
UNNAMED = "(by)"


@dataclass(frozen=True, eq=False)
class Stack:
    """The groups that share a design, by position. Each predicts (φ − shift[:-1])·slopes + shift[-1].

    For an equation, `slopes` holds each group's parameters, and φ is its derivatives there.
    """

    design: Design
    members: Ints
    shift: Floats
    slopes: Floats
    estimability: Estimability | None = None

    def predict(self, chunk: Chunk, groups: Ints) -> Floats:
        """Rows × (the prediction, 1 if it is undetermined)."""
        width, at = self.slopes.shape[1], np.searchsorted(self.members, groups)
        out = np.zeros((chunk.size, 2))
        if self.design.linear:
            shift, basis = self.shift[at], WorkingBasis.unshifted(self.design)
            phi = basis.evaluate_chunk(Block.dense, chunk) - shift[:, :width]
            out[:, 0] = np.einsum("ij,ij->i", phi, self.slopes[at]) + shift[:, width]
            if self.design.offset is not None:
                out[:, 0] += evaluate(self.design.offset, chunk)
        else:
            curves = cast("EquationDesign", self.design)
            out[:, 0], phi = curves.of_each(chunk, self.slopes, at, self.estimability is not None)
        if self.estimability is not None:
            out[:, 1] = self.estimability.undetermined_each(phi, at)
        return out

    @classmethod
    def of_one(cls, model: LinearModel, group: int) -> "Stack":
        """One group's own model."""
        basis, test = model.basis, model.estimability
        if test is not None:
            test = Estimability(test.probe * basis.scale, test.slack * basis.scale, test.floor)
        design, slopes = basis.design, model.working * basis.scale
        if not design.linear:
            design, slopes = (curve := cast("EquationModel", model)).design.general, curve.theta
        return cls(design, np.array([group]), basis.centre[:1], slopes[None], test)

    @classmethod
    def of_many(cls, design: Design, members: Ints, solved: Grouped, at: Ints) -> "Stack":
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

    @classmethod
    def from_record(cls, record: object) -> "Stack":
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require, require_shape

        stack = codec.restored(cls, record, members=codec.positions)
        count, width = stack.members.size, len(stack.design.names)
        require(count and (np.diff(stack.members) > 0).all(), "members are out of order")
        require_shape(stack.shift, "shift", count, width + 1)
        require_shape(stack.slopes, "slopes", count, width)
        for values, shape in zip(stack.estimability or (), [[width], [width], []], strict=False):
            require_shape(values, "estimability", count, *shape)
        return stack


class KeyColumn(NamedTuple):
    """The column that made the groups, how it was read, and the label of each group."""

    name: str
    type: ColumnType
    labels: tuple[str, ...]

    def beside(self, design: Design) -> dict[str, ColumnType]:
        """The design's inputs, and this as a category unless it is one of them."""
        return {**design.types, self.name: design.types.get(self.name, self.type._replace(kind="label"))}

    def open(self, design: Design, new: Any, given: Any) -> tuple[Source, Callable[[Chunk], Ints]]:
        """The new rows, and the position of each one's group. `given` holds their keys, or names a column."""
        known = Category(self.labels)
        if given is not None and not isinstance(given, str):
            source, keys, key = design.open(new), open_columns({"by": given})[0], self._replace(name="by")
            key._check(keys)
            codes = np.concatenate(keys.sweep(lambda chunk: [key._codes(known, chunk)]))
            if source.size not in (None, codes.size):
                advice = f"by has {codes.size:,} values for {source.size:,} rows. Give one for each."
                raise DataError("unequal_lengths", advice)
            return source, partial(_at_positions, codes)
        key, is_read = self._replace(name=given or self.name), isinstance(new, Source)
        if design.stacked or not (is_read or is_table(new)) or key.name == UNNAMED:
            raise OptionError("no_groups", "Say which group each new row is in: predict(new, by=values).")
        source = new if is_read else select_as(key.beside(design), open_table(new))
        key._check(source)
        return source, partial(key._codes, known)

    def _check(self, source: Source) -> None:
        """Text names a group whatever that was made of. Anything else must mean what the fit's keys did."""
        given = source.types[self.name]
        if given.kind != "label" or self.type.kind == "label":
            check_types({self.name: self.type}, source)

    def _codes(self, known: Category, chunk: Chunk) -> Ints:
        column = chunk.columns[self.name]
        if not isinstance(column, Labels) and np.isinf(column).any():
            advice = f'"{self.name}" holds an infinite value, which names no group.'
            raise DataError("infinite_value", advice, column=self.name)
        labels = as_labels(column)
        codes = known.codes(labels)
        if codes.min(initial=0) == UNSEEN:
            level = labels.levels[labels.codes[codes.argmin()]]
            fact = f'"{self.name}" has "{level}", a group that the fit never saw.'
            raise DataError("unseen_level", f"{fact} The groups are {quoted(self.labels)}.", column=self.name)
        return codes


def _at_positions(codes: Ints, chunk: Chunk) -> Ints:
    return codes[chunk.positions()]


def predict_groups(
    stacks: Sequence[Stack], count: int, source: Source, groups_of: Callable[[Chunk], Ints]
) -> Floats:
    """Each row's prediction by the model of its group, which is one of `count`, or −1 for none."""
    # The last entry serves the rows without a group.
    stack_of = np.full(count + 1, -1)
    for number, stack in enumerate(stacks):
        stack_of[stack.members] = number
    width = max(stack.slopes.shape[1] for stack in stacks)
    parts = source.sweep(partial(_predict, stacks, stack_of, groups_of), width=4 * width)
    values, undetermined = np.concatenate(parts).T
    warn_undetermined(undetermined == 1)
    return np.where(undetermined == 1, np.nan, values)


def _predict(
    stacks: Sequence[Stack], stack_of: Ints, groups_of: Callable[[Chunk], Ints], chunk: Chunk
) -> list[Floats]:
    groups = groups_of(chunk)
    numbers, out = stack_of[groups], np.full((chunk.size, 2), np.nan)
    order = np.argsort(numbers, kind="stable")
    for index in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if index.size and (number := numbers[index[0]]) >= 0:
            out[index] = stacks[number].predict(chunk.take(index), groups[index])
    return [out]
