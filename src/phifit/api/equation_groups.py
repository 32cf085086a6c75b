"""An equation by least squares in many groups at once."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from phifit.api.task import Task
from phifit.arrays import Floats, Ints
from phifit.data.groups import BATCH_CELLS, GROUP_CELLS, Grouping, key_positions
from phifit.errors import PhifitError
from phifit.nonlinear.design import FIRST_DATE, EquationDesign
from phifit.nonlinear.doses import negative_doses
from phifit.nonlinear.evaluating.goal import Goal
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.groups import GroupSolutions, solve_groups
from phifit.nonlinear.solve import region_of
from phifit.objective.problem import Problem
from phifit.results.groups.models import Stack
from phifit.results.groups.parts import GroupFits, squares_fits
from phifit.rows.block import Block
from phifit.rows.rows import Rows, RowTotals


def equations_at_once(
    task: Task, rows: Rows, grouping: Grouping, threads: int | None
) -> tuple[list[GroupFits], RowTotals | None]:
    """The groups that a batched search settles, and what it saw. The others need a fit of their own."""
    design, parts = rows.basis.design, []
    assert isinstance(design, EquationDesign)
    # Each group has the levels and the first date of its own rows.
    if design.categories or any(note.code == FIRST_DATE for note in design.notes):
        return [], None
    region = region_of(Problem.posed(rows, task.loss, None, task.constraints).constraints, design)
    rows.release()
    for batch in _batches(grouping.sizes * (len(design.inputs) + 3)):
        try:
            pieces = rows.sweep(
                partial(_gathered, design, grouping.by, [grouping.keys[k] for k in batch.tolist()])
            )
        except PhifitError:
            return [], None
        if not (numbers := np.concatenate([numbers for numbers, _ in pieces])).size:
            continue
        table = np.concatenate([columns for _, columns in pieces], axis=1)
        y, weights, counts, *x = (
            table if (np.diff(numbers) >= 0).all() else table[:, numbers.argsort(kind="stable")]
        )
        sample = Sample(
            dict(zip(design.program.inputs, x, strict=True)), y, weights if any(rows.weighting[:2]) else None
        )
        goal = Goal(
            design.program,
            sample,
            counts if rows.weighting.counts else None,
            region,
            design.hints(),
            task.seed,
        )
        present = np.flatnonzero(sizes := np.bincount(numbers))
        solved = solve_groups(goal, edges := np.r_[0, sizes[present].cumsum()], threads)
        solved.accurate[np.logical_or.reduceat(negative_doses(design, sample), edges[:-1])] = False
        # Only its own fit knows where a group with inseparable parameters can predict.
        if (at := np.flatnonzero(solved.accurate & (solved.running | ~solved.undetermined.any(axis=1)))).size:
            settled = GroupSolutions._make(values[at] for values in solved)
            parts.append(_fits(design, settled, batch[present[at]], task.se is not None))
    return parts, rows.totals


def _batches(cells: Ints) -> Iterator[Ints]:
    """Small groups, as many at a time as memory may hold."""
    small = np.flatnonzero(cells <= GROUP_CELLS)
    batch = cells[small].cumsum() // BATCH_CELLS
    yield from np.split(small, np.flatnonzero(np.diff(batch)) + 1) if small.size else ()


def _gathered(design: EquationDesign, by: str, keys: list[object], block: Block) -> list[tuple[Ints, Floats]]:
    """The number of each wanted row's group; and its y, total weight, count and inputs."""
    chunk, numbers = block.chunk, key_positions(block.chunk.columns[by], keys)
    weights = (np.ones(block.size) if each is None else each for each in (block.total_weight, block.counts))
    table = np.array([design.response(chunk), *weights, *(chunk.columns[x] for x in design.program.inputs)])
    return [(numbers, table) if (wanted := numbers >= 0).all() else (numbers[wanted], table[:, wanted])]


def _fits(design: EquationDesign, solved: GroupSolutions, members: Ints, errors: bool) -> GroupFits:
    se = np.where(solved.unbounded, np.inf, np.hypot.reduce(solved.root, axis=2))
    coef, se = (np.where(solved.undetermined, np.nan, values) for values in (solved.theta, se))
    stack = Stack(
        design, members, np.zeros((members.size, len(design.names) + 1)), solved.theta, None, solved.root
    )
    return squares_fits(stack, coef, se if errors else None, solved.n, solved.rank, solved.rss, solved.total)
