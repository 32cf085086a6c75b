"""The fitted functions of many groups, as arrays, and prediction from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Chunk, Source
from phifit.design.base import Design
from phifit.linalg.estimability import Estimability
from phifit.models.linear import LinearModel, warn_undetermined
from phifit.models.solved import model_class
from phifit.objective.covariance import Covariance
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis
from phifit.solvers.least_squares.grouped import Grouped

if TYPE_CHECKING:
    from phifit.models.equation import EquationModel
    from phifit.nonlinear.design import EquationDesign


@dataclass(frozen=True, eq=False)
class Stack:
    """The groups that share a design, by position. Each predicts (φ − shift[:-1])·slopes + shift[-1].

    For an equation, `slopes` holds each group's parameters, and φ is its derivatives there. `roots` holds
    a square root of each group's covariance, for φ less the shift but with the intercept's 1. It
    lacks the errors of absorbed effects.
    """

    design: Design
    members: Ints
    shift: Floats
    slopes: Floats
    estimability: Estimability | None = None
    roots: Floats | None = None
    #: `Covariance.ends` of a group with smooths. Those are its own, so it is the only member.
    ends: dict[str, Floats] | None = None

    def predict(self, chunk: Chunk, groups: Ints, errors: bool = False) -> Floats:
        """Rows × (the prediction, 1 if it is undetermined, with `errors` its standard error)."""
        width, at = self.slopes.shape[1], np.searchsorted(self.members, groups)
        out = np.zeros((chunk.size, 3))
        if self.design.linear:
            shift, basis = self.shift[at], WorkingBasis.unshifted(self.design)
            phi = basis.evaluate_chunk(Block.dense, chunk) - shift[:, :width]
            out[:, 0] = np.einsum("ij,ij->i", phi, self.slopes[at]) + shift[:, width]
            if self.design.offset is not None or self.design.absorbed:
                out[:, 0] += cast(Floats, self.design.columns(chunk).offset)
        else:
            curves = cast("EquationDesign", self.design)
            out[:, 0], phi = curves.of_each(chunk, self.slopes, at, errors or self.estimability is not None)
        if self.estimability is not None:
            out[:, 1] = self.estimability.undetermined_each(phi, at)
        if errors and self.roots is not None:
            phi[:, : self.design.intercept] = 1.0
            for k in range(width):
                out[:, 2] = np.hypot(out[:, 2], np.einsum("ij,ij->i", phi, self.roots[at, :, k]))
        elif errors:
            out[:, 2] = np.nan
        return out

    def user_roots(self, names: Sequence[str]) -> Floats:
        """Members × names × columns: roots of the covariance of these coefficients; NaN for one it lacks."""
        assert self.roots is not None
        design, width = self.design, self.slopes.shape[1]
        wanted = np.equal.outer(names, design.names).astype(float)
        wanted[~wanted.any(axis=1)] = np.nan
        wanted = wanted if design.to_user is None else wanted @ design.to_user[0]
        rows = wanted @ self.roots
        if design.intercept:
            rows -= wanted[:, :1] * (self.shift[:, None, 1:width] @ self.roots[:, 1:])
        return rows

    def model_of(self, group: int, coef: Floats, spread: float) -> tuple[LinearModel, Covariance]:
        """One member as a model with these coefficients, and the roots of its working covariance, or NaN.

        The columns' own scales are not kept. They get those at which each term has the size of the response,
        which is that of its level and its `spread` together.
        """
        design, at = self.design, int(np.searchsorted(self.members, group))
        slopes, shift, first = self.slopes[at], self.shift[at], np.eye(1, coef.size)[0]
        # A block shifts and scales only dense columns, so the intercept takes over the others' shifts.
        whole = not design.stacked or design.dense_width == len(design.inputs)
        dense = design.per_column([whole and not each.families for each in design.products])
        scale = np.where(dense, np.ldexp(1.0, np.frexp(slopes / (abs(shift[-1]) + spread or 1.0))[1]), 1.0)
        moved, test = np.where(dense, 0.0, shift[:-1]), None

        def working_root(root: Floats) -> Floats:
            return (root - np.outer(first, moved[1:] @ root[1:])) / scale[:, None]

        root = np.full((coef.size, 1), np.nan) if self.roots is None else working_root(self.roots[at])
        ends = {name: working_root(x) for name, x in (self.ends or {}).items()}
        # The errors of absorbed effects are not kept. No slope depends on them.
        errors = Covariance("", root, np.nan, effect_spread=design.absorbed and np.nan, ends=ends)
        if self.estimability is not None:
            probe, slack, floor = (values[[at]] for values in self.estimability)
            probe = probe - first * (probe @ moved)
            test = Estimability(probe / scale, slack / scale, floor + slack @ np.abs(moved))
        working, kept = (slopes - first * (moved @ slopes)) / scale, ~np.isnan(coef)
        if not design.linear:
            design, working = cast("EquationDesign", design).at(slopes), np.zeros_like(slopes)
        basis = WorkingBasis(design, np.array([shift - np.append(moved, 0.0), np.append(scale, 1.0)]))
        return model_class(design)(basis, working, coef, kept, np.empty((coef.size, 0)), test), errors

    @classmethod
    def of_one(cls, model: LinearModel, group: int, errors: Covariance | None) -> "Stack":
        """One group's own model, and the root of its working covariance, which may have any width."""
        basis, test = model.basis, model.estimability
        if test is not None:
            test = Estimability(test.probe * basis.scale, test.slack * basis.scale, test.floor)
        design, slopes = basis.design, model.working * basis.scale
        if not design.linear:
            design, slopes = (curve := cast("EquationModel", model)).design.general, curve.theta
        root, further = (errors.root, errors.ends) if errors and errors.testable else (None, None)
        ends = {name: x * basis.scale[:, None] for name, x in (further or {}).items()}
        if root is not None:
            padded = np.vstack([root.T, np.zeros((basis.width, basis.width))])
            root = (np.linalg.qr(padded, "r") * basis.scale).T[None]
        return cls(design, np.array([group]), basis.centre[:1], slopes[None], test, root, ends or None)

    @classmethod
    def of_many(cls, design: Design, members: Ints, solved: Grouped, at: Ints) -> "Stack":
        """The groups at `at` among those that were solved at once, with their roots at a scale of 1."""
        test = Estimability._make(values[at] for values in solved.estimability)
        needed = test if test.probe.any() else None
        return cls(design, members, solved.shift[at], solved.slopes[at], needed, solved.unit_root[at])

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
        test, roots = Estimability(*rest) if rest[0].any() else None, None
        if any(one.roots is not None for one in stacks):
            shapes = [(*one.slopes.shape, slopes.shape[1]) for one in stacks]
            each = [
                np.full(x, np.nan) if one.roots is None else one.roots
                for one, x in zip(stacks, shapes, strict=True)
            ]
            roots = np.concatenate(each)[order]
        return cls(stacks[0].design, members, shift, slopes, test, roots, stacks[0].ends)

    @classmethod
    def from_record(cls, record: object) -> "Stack":
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require, require_shape

        stack = codec.restored(cls, record, members=codec.positions)
        count, width = stack.members.size, len(stack.design.names)
        require(count and (np.diff(stack.members) > 0).all(), "members are out of order")
        require_shape(stack.shift, "shift", count, width + 1)
        require_shape(stack.slopes, "slopes", count, width)
        if not width and stack.roots is not None:  # Nested lists end at the first axis that is empty.
            stack = replace(stack, roots=np.empty((count, 0, 0)))
        require_shape(stack.roots, "roots", count, width, width)
        for root in (stack.ends or {}).values():
            require_shape(root, "ends", width, None)
        for values, shape in zip(stack.estimability or (), [[width], [width], []], strict=False):
            require_shape(values, "estimability", count, *shape)
        return stack


def evaluate_groups(
    stacks: Sequence[Stack], count: int, source: Source, groups_of: Callable[[Chunk], Ints], errors: bool
) -> Floats:
    """Rows × (the prediction, with `errors` its standard error, the group among `count`, or −1)."""
    width = max(stack.slopes.shape[1] for stack in stacks)
    values = np.concatenate(
        source.sweep(partial(_evaluate, stacks, count, groups_of, errors), width=4 * width)
    )
    warn_undetermined(undetermined := values[:, 1] == 1)
    values[undetermined, 0] = np.nan
    return values[:, [0, 2, 3]]


def rows_by_code(codes: Ints) -> list[Ints]:
    """The rows that have each of the codes that occur."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if order.size else []


def by_stack(stacks: Sequence[Stack], count: int, groups: Ints) -> Iterator[tuple[Stack, Ints]]:
    """Each stack that has some of these rows' groups, and those rows."""
    # The last entry serves the rows without a group.
    stack_of = np.full(count + 1, -1)
    for number, stack in enumerate(stacks):
        stack_of[stack.members] = number
    for index in rows_by_code(numbers := stack_of[groups]):
        if (number := numbers[index[0]]) >= 0:
            yield stacks[number], index


def _evaluate(
    stacks: Sequence[Stack], count: int, groups_of: Callable[[Chunk], Ints], errors: bool, chunk: Chunk
) -> list[Floats]:
    out = np.full((chunk.size, 4), np.nan)
    out[:, 3] = groups = groups_of(chunk)
    for stack, index in by_stack(stacks, count, groups):
        out[index, :3] = stack.predict(chunk.take(index), groups[index], errors)
    return [out]
