"""Taking the levels out of the columns and of y, and checking on the data that none of them is left."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, absorbed_in
from phifit.absorbed.elimination import TOLERANCE, Cells, Elimination
from phifit.absorbed.levels import Levels
from phifit.absorbed.sums import Tally
from phifit.arrays import EPS, Floats, Mask
from phifit.data.source import Source
from phifit.data.weighting import Weighting
from phifit.errors import DataError, SolverError, quoted
from phifit.formula.design import FormulaDesign
from phifit.notes import Note
from phifit.rows.block import Block
from phifit.rows.precision import COARSENESS, coarsen
from phifit.rows.rows import Rows
from phifit.rows.typical import WILD, typical_size
from phifit.warning import warn

#: The most that the levels may still explain of a column, as a share of its norm.
GAP = 1e-10
#: From so many rows it may be this much, unless the columns are near collinear. Slopes err by its square.
MANY_ROWS, ROUGH_GAP, COLLINEAR = 100_000, 1e-7, 1e-4
#: The roundings, of a column as it was given, that taking out the levels may leave in it.
ROUNDINGS = 16.0
#: The error in a column for each unit of its gradient, as weakly linked levels magnify it.
MAGNIFIED = 100.0
#: A new value that is this near to its levels' own, for the column's size, is taken to be theirs.
NEGLIGIBLE = 1e-9
#: A gap that the effects' own rounding leaves. Beyond this, slopes lose digits that a table shows.
COARSE_GAP = 1e-4
MOST_ROUNDS = 5
#: Cells that are held before those that repeat are joined.
FEW_CELLS = 1 << 20

RowFunction = Callable[[Block], Floats]


def within_rows(source: Source, weighting: Weighting, inner: FormulaDesign, levels: Levels) -> Rows:
    """The rows of a fit of `inner` beside `levels`."""
    opened = Rows.open(source, inner, weighting)
    precision = np.broadcast_to(opened.basis.precision, opened.width)[1:]
    design = AbsorbedDesign(inner, levels, np.empty(0), Elimination(levels.sizes, np.empty(0), None))
    rows = Rows.uncentred(source, design, weighting)
    rows.basis.centre[:] = opened.basis.centre[:, 1:]
    found = _without_levels(rows, None, np.r_[precision, EPS])
    if (far := _far_columns(opened, found))[:-1].any():
        far[-1] = False  # Its effects are the offset, which is one float64.
        design = replace(design, origins=_origins(rows, far))
        rows = redesigned(rows, design)
        rows.basis.centre[0] = np.where(far, 0.0, opened.basis.centre[0, 1:])
        found = _without_levels(rows, None, np.r_[precision, EPS])
        far = _far_columns(opened, found)
    within, noise = found.norms[:-1], found.noise[:-1]
    # Values that were once float32 are looked for only where their rounding could be all that is left.
    if ((within > noise) & (within < ROUNDINGS * COARSENESS * EPS * found.given[:-1])).any() and coarsen(
        opened, 1.0
    ):
        coarser = np.broadcast_to(opened.basis.precision, opened.width)[1:]
        noise, precision = noise + ROUNDINGS * (coarser - precision) * found.given[:-1], coarser
    lost, typical = within <= noise, np.sqrt(found.weight) * rows.basis.scale
    design = replace(
        absorbed_in(found.rows.basis.design),
        total_squares=found.total_squares,
        own_notes=_precision_notes(tuple(compress((*design.names, design.response_name), far))),
        negligible=np.where(
            lost, (NEGLIGIBLE * found.whole[:-1] + MAGNIFIED * noise) / typical + 1e-300, 0.0
        ),
        precision=np.where(lost, EPS, np.maximum(noise / np.where(lost, 1.0, within) / 10, precision)),
    )
    if found.norms[-1] <= found.noise[-1]:
        design = replace(design, negligible_y=MAGNIFIED * TOLERANCE * typical_size(design.tables[:, -1]))
    return (redesigned if lost.any() or design.negligible_y else described)(found.rows, design)


def _far_columns(opened: Rows, found: "_Found") -> Mask:
    """Those that the rounding of a far level blurs, or may have hidden altogether."""
    if not (hidden := (found.norms > 0) & (found.norms <= found.noise)).any():
        return found.blurred
    table = absorbed_in(found.rows.basis.design).raw(opened.preview().chunk)
    usual = np.sqrt(found.weight) * np.array(list(map(typical_size, table))) * found.rows.basis.centre[1]
    return found.blurred | (hidden & (found.given > WILD * usual) & (found.norms > NEGLIGIBLE * usual))


def _origins(rows: Rows, far: Mask) -> Floats:
    """Each level's value nearest to 0, which costs no row a digit, in the category that lies farthest out."""
    design = absorbed_in(rows.basis.design)
    highest, below = rows.sweep(partial(_extremes, design), _greater)
    origins = np.where(far & (highest >= -below), np.clip(0.0, -below, highest), 0.0)
    categories = np.repeat(np.arange(len(design.levels_of.sizes)), design.levels_of.sizes)
    return np.asarray(origins * (categories[:, None] == categories[np.abs(origins).argmax(axis=0)]))


def _greater(left: Floats, right: Floats) -> Floats:
    return np.maximum(left, right)


def _extremes(design: AbsorbedDesign, block: Block) -> Floats:
    """The greatest value of each column in each level, and that of its negative."""
    assert block.codes is not None
    values = design.raw(block.chunk).T
    found = np.full((2, design.levels_of.size, values.shape[1]), -np.inf)
    np.maximum.at(found[0], block.codes, values)
    np.maximum.at(found[1], block.codes, -values)
    return found


def _precision_notes(names: tuple[str, ...]) -> tuple[Note, ...]:
    if not names:
        return ()
    note = Note(
        "low_precision",
        f"Digits of {quoted(names)} were lost: some levels lie so far from 0 that a float64 cannot hold "
        "their effects beside the variation within levels, so the fit may be wrong. Look for a huge value "
        'that stands for "missing", or subtract from each level its first value before fitting.',
        columns=names,
    )
    warn(note)
    return (note,)


def partialled(rows: Rows, weights: RowFunction) -> Rows:
    """The rows with the levels taken out under other `weights`, which counts multiply."""
    old = absorbed_in(rows.basis.design)
    # The old tables are no start: they may hold the rounding of a wild value that now has no weight.
    plain = redesigned(rows, replace(old, tables=np.empty(0)))
    found = _without_levels(plain, partial(_weights_in, rows, weights), np.full(rows.width + 1, EPS))
    return with_effects(rows, absorbed_in(found.rows.basis.design).tables)


def _weights_in(rows: Rows, weights: RowFunction, block: Block) -> Floats:
    return weights(rows.block(block.chunk))


def with_effects(rows: Rows, tables: Floats) -> Rows:
    """The rows with these effects, as levels × (columns + 1), taken off the columns and y."""
    return redesigned(rows, replace(absorbed_in(rows.basis.design), tables=tables))


class _Found(NamedTuple):
    """The norms of each working column and y: shifted, as given, without the levels, and of its error.

    One that is `blurred` keeps a share of its levels, since their effects cannot be held more finely.
    """

    rows: Rows
    weight: float
    total_squares: float
    whole: Floats
    given: Floats
    norms: Floats
    noise: Floats
    blurred: Mask


def _without_levels(rows: Rows, weights: RowFunction | None, precision: Floats) -> _Found:
    """Iterative refinement: each sweep sums, by level, what is left of the columns."""
    design, (shift, scale) = absorbed_in(rows.basis.design), rows.basis.centre
    levels, first = design.levels_of, _gathered(rows, weights, True)
    sums, squares, largest = first.tally.total(True), first.squares, levels.sizes[0]
    if not np.isfinite(squares).all():
        name = (*design.names, design.response_name)[int(np.isfinite(squares).argmin())]
        remedy = 'Look for a huge value that stands for "missing", or express it in other units.'
        raise DataError("overflow", f'The squares of "{name}" overflow a float64. {remedy}', column=name)
    totals, sums = (
        (sums[:, -1] if sums.shape[1] > scale.size else levels.rows).astype(float),
        sums[:, : scale.size],
    )
    elimination = Elimination(levels.sizes, totals, Cells.joined(first.cells) if first.cells else None)
    del first
    weight, whole, tables = float(totals[:largest].sum()), np.sqrt(squares), design.tables
    total = float(squares[-1] - sums[:largest, -1].sum() ** 2 / weight)
    # What was subtracted already was rounded with the rest.
    given = whole + np.sqrt(
        totals @ np.square(tables * scale) if tables.size else weight * np.square(shift * scale)
    )
    rough = rows.totals.size >= MANY_ROWS and elimination.cells is not None
    for done in range(MOST_ROUNDS):
        step = elimination.solve(sums, squares, ROUGH_GAP / 10 if rough else TOLERANCE)
        step /= scale
        if not tables.size:
            step[:largest] += shift
        design = replace(
            design, tables=(tables := step + tables if tables.size else step), elimination=elimination
        )
        current = redesigned(rows, design)
        found = _gathered(current, weights, False)
        sums, squares, current.known_gram = found.tally.total(True), found.squares.diagonal(), found.squares
        gradient = np.sqrt(elimination.inverses @ np.square(sums))
        excess, norms = np.maximum(gradient - ROUNDINGS * EPS * given, 0.0), np.sqrt(squares)
        units = np.where(norms > 0, norms, 1.0)
        elimination.gap = float((excess / units).max(initial=EPS))
        if rough and elimination.gap <= ROUGH_GAP:
            rough = np.linalg.eigvalsh(found.squares / units / units[:, None])[0] > COLLINEAR
        noise = ROUNDINGS * precision * given + 10 * MAGNIFIED * excess
        # A first mean errs by several roundings. A second is the nearest float64, so exact for equal values.
        blurred = (norms > noise) & (gradient > COARSE_GAP * norms)
        if elimination.gap <= (ROUGH_GAP if rough else GAP) and (done or not blurred.any()):
            return _Found(current, weight, total, whole, given, norms, noise, blurred)
        rough = False
    raise SolverError(
        "not_converged",
        f"The effects of {quoted(each.name for each in levels.categories)} did not converge: their levels "
        "are too weakly linked for a float64. Look for extreme weights, or absorb fewer categories.",
    )


def redesigned(rows: Rows, design: AbsorbedDesign) -> Rows:
    """In the same units. The design's precision is final, since it is more than that of the inputs."""
    new = rows.through(design)
    new.basis.centre[1], new.basis.coarseness = rows.basis.centre[1], np.ones(rows.width)
    return new


def described(rows: Rows, design: AbsorbedDesign) -> Rows:
    """For a design that makes the same columns, so that what a sweep has found of them stands."""
    new = rows.at(design)
    new.basis.centre[1], new.basis.coarseness = rows.basis.centre[1], rows.basis.coarseness
    new.known_gram = rows.known_gram
    return new


class _Gathered(NamedTuple):
    """A first sweep sums any weights too, and takes the cells, of which `joined` are known to differ.

    A later one has the whole Gram matrix as its `squares`.
    """

    tally: Tally
    squares: Floats
    cells: list[Cells]
    joined: int = 0


def _gathered(rows: Rows, weights: RowFunction | None, first: bool) -> _Gathered:
    source, sizes = rows.source, absorbed_in(rows.basis.design).levels_of.sizes
    rows.release()
    # In memory, looking for repeats is worth its time only where there must be many.
    repeats = not source.resident or 2 * prod(sizes) < (source.size or 0)
    merge = partial(_merged, source.resident, sizes if repeats else ())
    found = rows.sweep(partial(_gather, sum(sizes), weights, first), merge)
    return (
        found._replace(cells=[Cells.joined(found.cells).distinct(sizes)])
        if repeats and found.cells
        else found
    )


def _gather(size: int, weights: RowFunction | None, first: bool, block: Block) -> _Gathered:
    total, codes, values = block.total_weight, block.codes, block.unpacked()
    assert codes is not None
    if weights is not None:
        total = weights(block)
        total = total if block.counts is None else total * block.counts
    with np.errstate(over="ignore"):
        squares = (
            np.vecdot(values, values if total is None else values * total) if first else block.gram(total)
        )
    values = np.vstack([values, np.ones(block.size)]) if first and total is not None else values
    cells = [Cells(codes, total)] if first and len(codes) > 1 else []
    return _Gathered(Tally.of(size, codes, total, values), squares, cells)


def _merged(in_place: bool, sizes: tuple[int, ...], left: _Gathered, right: _Gathered) -> _Gathered:
    cells, joined = left.cells + right.cells, left.joined + right.joined
    if sizes and sum(part.codes.shape[1] for part in cells) > 2 * joined + FEW_CELLS:
        cells = [Cells.joined(cells).distinct(sizes)]
        joined = cells[0].codes.shape[1]
    return _Gathered(left.tally.merged(right.tally, in_place), left.squares + right.squares, cells, joined)
