"""`fitted` and `residuals`: a value for each row of the input, whether or not the fit used it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Source
from phifit.models.base import Model
from phifit.rows.block import Block
from phifit.rows.rows import Rows


class RowValues(NamedTuple):
    """A value, or a row of them, for each row of the input that `source` comes from."""

    source: Source
    values: Floats

    @classmethod
    def of(cls, rows: Rows, model: Model, residuals: bool) -> "RowValues":
        return cls.placed(rows.source, rows.sweep(partial(_values, model, residuals)))

    @classmethod
    def placed(cls, source: Source, parts: Sequence[tuple[Ints, Floats]]) -> "RowValues":
        """Each part's values at its positions, and NaN elsewhere."""
        if source.check_order is not None:
            source.check_order()
        whole = np.full((source.input_size(), *parts[0][1].shape[1:]), np.nan)
        for positions, values in parts:
            whole[positions] = values
        return cls(source, whole)

    def labelled(self, name: str, outputs: Sequence[str]) -> Any:
        """Under the input's index, where pandas went in."""
        source, values = self
        if not source.pandas:
            return values
        import pandas as pd

        index = source.index
        if index is not None and not isinstance(index, pd.Index):  # Dask's is gathered by position.
            index = index[np.arange(len(values))]
        if values.ndim == 1:
            return pd.Series(values, index, name=name, copy=False)
        return pd.DataFrame(values, index, list(outputs), copy=False)


def _values(model: Model, residuals: bool, block: Block) -> list[tuple[Ints, Floats]]:
    values = model.fitted(block)
    if residuals:
        values = (block.design.response(block.chunk).T - values.T).T
    return [(block.positions(), values)]
