"""The rows of a fit as solvers see them: sweeps over complete blocks of [Φ | y] that carry weight."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.hashing import stream
from phifit.data.arrays import open_arrays
from phifit.data.memory import SERIAL_CELLS
from phifit.data.source import Chunk, Source, T, add, has_value
from phifit.data.weighting import Weighting
from phifit.design.base import Design
from phifit.design.matrix import MatrixDesign
from phifit.errors import DataError, quoted
from phifit.interrupts import checkpoint
from phifit.rows.block import Block
from phifit.rows.centring import CENTRING_ROWS, set_centre, spread_rows, thinned
from phifit.rows.sample import Sample
from phifit.rows.screening import fingerprint, incomplete_rows
from phifit.rows.shared_rounding import spared_rounding
from phifit.rows.working_basis import WorkingBasis

#: Bytes of computed columns that are kept from one sweep to the next. Views of the data cost nothing.
KEPT_BYTES = 40 << 20
#: A first block of no more rows is kept without being weighed.
FEW_ROWS = 1000
NAMED_MISSING = 10
_NO_ROWS = np.empty(0, int)


class RowTotals(NamedTuple):
    """What a sweep saw. `size` rows were used; `n` counts them as often as `counts` says."""

    size: int
    n: float
    #: Σ weight · count.
    total_weight: float
    missing: int
    zero_weight: int
    #: Where the first rows with a missing value are.
    missing_places: list[str]
    fingerprint: int


class Rows:
    """Every sweep checks that it saw the same data as the first. `totals` is known after the first."""

    def __init__(self, source: Source, basis: WorkingBasis, build: "_Builder") -> None:
        self.source, self.basis, self._build = source, basis, build
        self.width = basis.width
        self.responses = basis.centre.shape[1] - self.width
        self._totals_seen: RowTotals | None = None
        self._transforms: tuple[Callable[[Block], Block], ...] = ()
        self._cells = basis.design.dense_width + self.responses
        #: The weighted Gram matrix, where the sweep that made the design has summed it.
        self.known_gram: Floats | None = None
        #: A solver's sample, after the factor and seed that drew it, for further fits until `release`.
        self.pilot: tuple[object, int, Any] | None = None

    @classmethod
    def open(cls, source: Source, design: Design, weighting: Weighting, responses: int = 1) -> "Rows":
        """Choose the working basis from rows spread through the data."""
        rows = cls.uncentred(source, design, weighting, responses)
        small = source.size is not None and source.size * rows._cells <= SERIAL_CELLS
        spread = None if small else spread_rows(rows.preview())
        if spread is None or len(spread) < CENTRING_ROWS // 2:
            spread = rows.sweep(spread_rows, thinned)
        if len(spread) == 0:
            raise DataError("no_complete_rows", _why_no_rows(rows.totals, source))
        set_centre(rows.basis, spread)
        if not design.stacked and any(column.precision > EPS for column in design.types.values()):
            rows.basis.coarseness = spared_rounding(design, rows.preview)
        return rows

    @classmethod
    def of(cls, sample: Sample) -> "Rows":
        """A sample as rows of their own, in the basis that it is in, for any solver to work on."""
        columns = {"X": sample.phi, "y": sample.y, "weights": sample.weights, "counts": sample.counts}
        design = MatrixDesign.of(sample.phi.shape[1], intercept=False)
        return cls.uncentred(open_arrays(columns), design, Weighting("weights", "counts"), 1)

    @classmethod
    def uncentred(cls, source: Source, design: Design, weighting: Weighting, responses: int = 1) -> "Rows":
        """The design's columns as they are, without a look at the data."""
        basis = WorkingBasis.unshifted(design, responses)
        return cls(source, basis, _Builder(basis, weighting, keeping=source.resident))

    @property
    def weighting(self) -> Weighting:
        return self._build.weighting

    @property
    def totals(self) -> RowTotals:
        if self._totals_seen is None:
            self.check()
        assert self._totals_seen is not None
        return self._totals_seen

    @property
    def df(self) -> float:
        """The degrees of freedom that are left for the columns and the residuals."""
        return self.totals.n - self.basis.design.absorbed

    def preview(self) -> Block:
        """The complete rows among some from all through the data, without a sweep."""
        return self._build.fresh(self.source.preview())[0]

    def block(self, chunk: Chunk) -> Block:
        """The complete rows of a chunk of the source."""
        return self._build.fresh(chunk)[0]

    def check(self) -> None:
        """A sweep that computes nothing but the totals, and so raises if the data has changed."""
        self.sweep(_nothing)

    def sweep(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        """Apply `function` to every block, and merge in row order. See `Source.sweep` for the rules."""
        size, only = self.source.size or 0, self._build.kept.get((self.source.size, 0))
        if only and self._totals_seen and not self._transforms and size * self._cells <= SERIAL_CELLS:
            # A small table is one block, and that has been kept.
            checkpoint()
            self.source.sweeps += 1
            return function(only[0])
        visit = partial(_visit, self._build, self._transforms, function)
        result, totals = self.source.sweep(visit, partial(_merge, merge), self._cells)
        if self._totals_seen is None:
            self._totals_seen = totals
            # An equation's rows are opened without a look, so this is the first.
            if not (totals.size or self.basis.design.linear):
                raise DataError("no_complete_rows", _why_no_rows(totals, self.source))
        elif totals.fingerprint != self._totals_seen.fingerprint or totals.size != self._totals_seen.size:
            raise DataError(
                "data_changed",
                "The data has changed since the fit began, so this result would not belong to it. "
                "Fit again, or fit a copy of data that you mean to change.",
            )
        return result

    def gather(self, choose: Callable[[Block], Ints] | None = None, *, sparse: bool = False) -> Sample:
        """Every row, or those whose indices `choose` gives for each block, in one sweep."""
        return Sample.joined(self.sweep(partial(_take, choose, sparse)))

    def sample(self, chance: float | Callable[[Block], Floats], seed: int, purpose: str) -> Sample:
        """Each row with this chance, in one sweep. How the data is cut into blocks does not affect the draw.

        Where a function gives each row its own chance, the counts are divided by it, which undoes the bias.
        """
        key = stream(seed, purpose)
        if callable(chance):
            return Sample.joined(self.sweep(partial(_take_unevenly, chance, key)))
        return self.gather(None if chance >= 1 else partial(Block.drawn, chances=chance, key=key))

    def mapped(self, transform: Callable[[Block], Block]) -> "Rows":
        """These rows with each block transformed: reweighted for a fold or a bootstrap, say."""
        rows = copy(self)
        rows._totals_seen, rows._transforms, rows.known_gram = None, (*self._transforms, transform), None
        rows.pilot = None
        return rows

    def costing(self, cells: int) -> "Rows":
        """These rows in blocks cut as if each row made `cells` values, for a sweep that is slow per row."""
        rows = copy(self)
        rows._totals_seen, rows._cells = None, max(cells, self._cells)
        return rows

    def through(self, design: Design) -> "Rows":
        """The same data and weights, with the columns that another design makes of them, as they are."""
        return self.uncentred(self.source, design, self.weighting, self.responses)

    def at(self, design: Design) -> "Rows":
        """The same rows through a design that reads them alike, as an equation's at other parameters does."""
        rows = self.through(design)
        rows._totals_seen, rows._transforms = self._totals_seen, self._transforms
        return rows

    def holding(self) -> "Rows":
        """These rows for a run of sweeps after `release`: the first reads the data, and keeps its blocks."""
        rows = copy(self)
        rows._build = _Builder(self.basis, self.weighting, keeping=self.source.resident)
        return rows

    def release(self) -> None:
        """Stop keeping blocks. From now on every sweep reads the data, and so notices a change."""
        self._build.keeping, self._build.kept, self.pilot = False, {}, None


class _Builder:
    """Turns chunks into screened blocks, and keeps those that cost little memory."""

    def __init__(self, basis: WorkingBasis, weighting: Weighting, keeping: bool) -> None:
        self.basis, self.weighting, self.keeping = basis, weighting, keeping
        self.kept: dict[Any, tuple[Block, RowTotals]] = {}
        self.spent = 0

    def __reduce__(self) -> Any:
        return _Builder, (self.basis, self.weighting, False)

    def __call__(self, chunk: Chunk) -> tuple[Block, RowTotals]:
        if not self.keeping:
            return self.fresh(chunk)
        key = chunk.size, chunk.rows if isinstance(chunk.rows, int) else chunk.rows[:1].tobytes()
        if (built := self.kept.get(key)) is None:
            built = self.fresh(chunk)
            cost = _owned_bytes(built[0]) if chunk.size > FEW_ROWS or self.kept else 0
            if self.spent + cost <= KEPT_BYTES:
                self.spent += cost
                self.kept[key] = built
        return built

    def fresh(self, whole: Chunk) -> tuple[Block, RowTotals]:
        chunk, zeros = self.weighting.apply(whole)
        weights, counts = (None if name is None else chunk.columns[name] for name in self.weighting[:2])
        block = Block(
            chunk, self.basis.design, self.basis.centre, fitting=True, weights=weights, counts=counts
        )
        if (digest := fingerprint(block)) is None:
            block = block.subset(np.flatnonzero(~incomplete_rows(block)))
            digest = fingerprint(block)
        assert digest is not None
        missing = whole.size - zeros - block.size
        kept = block.positions() if missing else _NO_ROWS
        if missing and (unused := self.basis.design.unused(chunk)) is not None:
            kept, missing = np.r_[kept, chunk.positions()[unused]], missing - int(unused.sum())
        places = self._missing_places(whole, kept) if missing else []
        return block, RowTotals(*_totals(block), missing, zeros, places, digest)

    def _missing_places(self, whole: Chunk, used: Ints) -> list[str]:
        missing, first = np.ones(whole.size, bool), whole.rows
        missing[np.searchsorted(first, used) if isinstance(first, np.ndarray) else used - first] = False
        for name in filter(None, self.weighting[:2]):
            missing &= whole.columns[name] != 0
        return [whole.place(index) for index in np.flatnonzero(missing)[:NAMED_MISSING].tolist()]


def _totals(block: Block) -> tuple[int, float, float]:
    n = block.size if block.counts is None else float(block.counts.sum())
    return (
        block.size,
        n,
        n if block.weights is None or block.total_weight is None else float(block.total_weight.sum()),
    )


def _owned_bytes(block: Block) -> int:
    """The memory that keeping the block would hold. A slice of a longer array is taken to be the data's."""
    arrays: list[Any] = [part for _, part in block.pieces]
    arrays += [*block.chunk.columns.values(), block.weights, block.counts, *(block.sparse or ())]
    owners = {}
    for part in arrays:
        if isinstance(part, np.ndarray):
            owner = part if part.base is None else part.base
            if (isinstance(owner, np.ndarray) and block.size in owner.shape) or owner is part:
                owners[id(owner)] = owner.nbytes
    return sum(owners.values())


def _visit(
    build: _Builder,
    transforms: tuple[Callable[[Block], Block], ...],
    function: Callable[[Block], T],
    chunk: Chunk,
) -> tuple[T, RowTotals]:
    block, totals = build(chunk)
    for transform in transforms:
        block = transform(block)
        totals = RowTotals._make([*_totals(block), *totals[3:]])
    return function(block), totals


def _merge(
    merge: Callable[[T, T], T], left: tuple[T, RowTotals], right: tuple[T, RowTotals]
) -> tuple[T, RowTotals]:
    totals = RowTotals._make([a + b for a, b in zip(left[1], right[1], strict=True)])  # type: ignore[operator]
    del totals.missing_places[NAMED_MISSING:]
    return merge(left[0], right[0]), totals


def _nothing(block: Block) -> None:
    return None


def _take(choose: Callable[[Block], Ints] | None, sparse: bool, block: Block) -> list[Sample]:
    return [block.take(np.arange(block.size) if choose is None else choose(block), sparse=sparse)]


def _take_unevenly(chance: Callable[[Block], Floats], key: int, block: Block) -> list[Sample]:
    chances = np.minimum(chance(block), 1.0)
    sample = block.take(index := block.drawn(chances, key))
    return [sample._replace(counts=sample.counts / chances[index])]


def _why_no_rows(totals: RowTotals, source: Source) -> str:
    if totals.missing + totals.zero_weight == 0:
        return "The data has no rows."
    causes = [f"{totals.missing:,} have a missing value"] if totals.missing else []
    causes += [f"{totals.zero_weight:,} have a weight or count of 0"] if totals.zero_weight else []
    empty = [
        name
        for name, filled in zip(source.preview().columns, source.sweep(_filled), strict=True)
        if not filled
    ]
    hint = f"There is no value in {quoted(empty)}" if empty else "Leave out the columns with the most gaps"
    return f"No rows are left to fit: {' and '.join(causes)}.{f' {hint}.' if totals.missing else ''}"


def _filled(chunk: Chunk) -> Ints:
    """How many values each column has."""
    from scipy.sparse import issparse

    columns = (values.data if issparse(values) else values for values in chunk.columns.values())
    return np.array([has_value(values).sum() for values in columns])
