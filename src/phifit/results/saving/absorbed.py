"""A design with absorbed categories to its saved form and back. Kernels trust the sizes checked here."""

from math import prod

import numpy as np

from phifit.absorbed.design import AbsorbedDesign, Listed
from phifit.absorbed.elimination import Cells, Elimination
from phifit.absorbed.index import Index
from phifit.absorbed.levels import Absorbed, Levels
from phifit.absorbed.links import Links, normalised
from phifit.data.labels import EXACT_INTEGERS
from phifit.formula.design import FormulaDesign
from phifit.results.saving.design_records import SavedAbsorbed, SavedCategory, SavedFormulaDesign
from phifit.results.saving.schema import array_of, listed, require

#: The combinations of levels that are saved for the sake of intervals. More would be as large as the data.
SAVED_CELLS = 100_000


def saved_absorbed(design: AbsorbedDesign, inner: SavedFormulaDesign) -> SavedAbsorbed:
    levels, elimination, links = design.levels_of, design.elimination, design.links
    cells = elimination.cells and elimination.cells.distinct(levels.sizes)
    cells = cells if cells and cells.codes.shape[1] <= SAVED_CELLS else None
    return SavedAbsorbed(
        inner=inner,
        categories=tuple(map(_saved_category, levels.categories)),
        rows=levels.rows.tolist(),
        weights=elimination.totals.tolist(),
        tables=normalised(levels, elimination, design.tables).T.tolist(),
        parameters=design.absorbed,
        singletons=levels.singletons,
        negligible=[] if design.negligible is None else listed(design.negligible),
        groups=links.groups.tolist(),
        probe=links.probe.tolist(),
        loose=links.loose,
        cells=cells and cells.codes.tolist(),
        cell_weights=None if cells is None or cells.weights is None else cells.weights.tolist(),
        listed=design.listed,
        notes=design.own_notes,
        origins=None if design.origins is None else design.origins.tolist(),
    )


def loaded_absorbed(record: SavedAbsorbed, inner: FormulaDesign) -> AbsorbedDesign:
    levels = Levels(tuple(map(_loaded_category, record.categories)), np.array(record.rows), record.singletons)
    size, width = levels.size, len(inner.names)
    require(inner.intercept and levels.rows.size == len(record.groups) == size, "the levels differ in number")
    require(
        all(name in inner.types for x in levels.categories for name in x.columns), "a category is no input"
    )
    totals, cells = array_of(record.weights, "weights", size), None
    require(totals.min() >= 0 < totals[: levels.sizes[0]].sum(), "the levels have no weight")
    if record.cells is not None:
        codes = array_of(record.cells, "cells", len(levels.sizes), None).astype(np.int32)
        own = codes.T - levels.starts
        require(len(codes) > 1 and ((own >= 0) & (own < levels.sizes)).all(), "a cell names no level")
        weights = record.cell_weights and array_of(record.cell_weights, "cell_weights", codes.shape[1])
        cells = Cells(codes, weights if isinstance(weights, np.ndarray) else None)
    if shown := record.listed and Listed(*record.listed):
        counts = list(map(len, levels.categories))
        fits = len(shown.places) == len(shown.references) == len(counts) and max(shown.places) < width
        require(fits and (np.array(shown.references) < counts).all(), "the listed levels do not exist")
        require(shown.intercept or len(counts) == 1, "several categories are listed without an intercept")
    return AbsorbedDesign(
        inner=inner,
        levels_of=levels,
        tables=np.ascontiguousarray(array_of(record.tables, "tables", width, size).T),
        elimination=Elimination(levels.sizes, totals, cells),
        absorbed=record.parameters,
        negligible=array_of(record.negligible, "negligible", width - 1),
        own_notes=record.notes,
        listed=shown or None,
        known_links=Links(np.array(record.groups), array_of(record.probe, "probe", size), record.loose),
        origins=None if record.origins is None else array_of(record.origins, "origins", size, width),
    )


def _saved_category(category: Absorbed) -> SavedCategory:
    values = [
        list[str | float](x.values if isinstance(x.values, tuple) else x.values.tolist())
        for x in category.indexes
    ]
    combinations = category.combinations and np.asarray(category.combinations.values, np.int64).tolist()
    return SavedCategory(
        category.name, dict(zip(category.columns, values, strict=True)), combinations or None
    )


def _loaded_category(record: SavedCategory) -> Absorbed:
    indexes, keys = tuple(map(_loaded_index, record.values.values())), record.combinations
    require(indexes and (keys is None) == (len(indexes) == 1), "a category's columns and levels differ")
    require(max(keys or [0]) < prod(map(len, indexes)) <= EXACT_INTEGERS, "a combination does not exist")
    return Absorbed(record.name, tuple(record.values), indexes, None if keys is None else _loaded_index(keys))


def _loaded_index(values: list[str | float] | list[int]) -> Index:
    texts = [value for value in values if isinstance(value, str)]
    require(len(set(values)) == len(values) > 0, "a category has no level, or one twice")
    require(len(texts) in (0, len(values)), "a category has both numbers and text")
    require(texts or (np.diff(np.array(values, float)) > 0).all(), "a category's numbers are out of order")
    return Index(tuple(texts) or np.array(values, float))
