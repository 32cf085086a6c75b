"""A Dask DataFrame as a table."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import dask
import numpy as np
import pandas as pd

from phifit.arrays import Ints
from phifit.data.dask.partitions import open_partition, survey, text_reading
from phifit.data.dask.source import (
    DaskSource,
    check_order,
    check_pairing,
    compute,
    cut_arrays,
    is_shuffled,
    picked,
)
from phifit.data.names import find_columns
from phifit.data.source import PREVIEW_ROWS, ColumnType, Source, Table


class DaskTable(Table):
    """One survey of all partitions settles how each of them is read."""

    _fitted: Mapping[str, ColumnType] | None = None

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, tuple(map(str, frame.columns))

    def expecting(self, types: Mapping[str, ColumnType]) -> Self:
        table = copy(self)
        table._fitted = types
        return table

    def select(
        self,
        names: Sequence[str],
        *,
        labels: Sequence[str] = (),
        extra: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> Source:
        places = find_columns(names, self.names)
        used = sorted(set(places.values())) or [0]
        frame = self._frame[[self._frame.columns[j] for j in used]]
        if extra or self._fitted is not None:  # new rows get a result each
            check_pairing({"The frame": frame, **(extra or {})})
        parts = given = frame.to_delayed()
        if is_shuffled(parts[0]):
            parts = list(dask.persist(*parts, optimize_graph=False))
        surveys = compute([dask.delayed(survey)(part, -(-PREVIEW_ROWS // len(parts))) for part in parts])
        sizes = [each.size for each in surveys]
        starts = np.cumsum([0, *sizes])
        positions = np.concatenate([starts[k] + each.positions for k, each in enumerate(surveys)])
        sample = pd.concat(
            [each.sample for each in surveys if each.size] or [surveys[0].sample], ignore_index=True
        )
        beside, few = cut_arrays(extra or {}, sizes, positions)

        columns, fitted = {name: used.index(at) for name, at in places.items()}, self._fitted or {}
        # Dask types the columns of text files by the first, and so makes text of them all if that is empty.
        untyped = not sizes[0] and all(dtype.kind in "OSU" for dtype in self._frame.dtypes)
        readings = {
            name: reading
            for name, at in columns.items()
            if name not in labels
            and (reading := text_reading(frame, sample.iloc[:, at], surveys, fitted.get(name), untyped))
        }
        seen = open_partition(columns, readings, 1, labels, sample, few)
        texts = [name for name, kind in seen.types.items() if kind.kind == "label"]
        opener = partial(open_partition, columns, {**seen.types, **readings}, threads or 1, (*labels, *texts))
        source = DaskSource(opener, zip(parts, beside, strict=True), sizes, seen, positions)
        source.pandas, source.sweeps, source.index = True, 1, _Index(given, sizes)
        return source


class _Index:
    """The frame's index, which stays on the workers but for the rows that are asked for."""

    def __init__(self, parts: Sequence[Any], sizes: Sequence[int]) -> None:
        self._parts, self._sizes = parts, sizes

    def __getitem__(self, rows: Ints) -> pd.Index:
        check_order("The frame", self._parts[0])
        wanted, back = np.unique(rows, return_inverse=True)
        first, *rest = picked([part.index for part in self._parts], self._sizes, wanted)
        return first.append(rest)[back]
