"""The columns that say how much each row counts."""

from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk, has_value
from phifit.errors import DataError


class Weighting(NamedTuple):
    """The names, in the source, of the weights, the counts and the clusters."""

    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None

    def apply(self, chunk: Chunk) -> tuple[Chunk, int]:
        """The rows that carry weight and have a cluster, and how many were left out for a zero."""
        keep = zero = None
        for name, what in (self.weights, "weight"), (self.counts, "count"):
            if name is not None and chunk.size and not _all_positive(values := chunk.columns[name]):
                _refuse_impossible(values, what, chunk)
                keep = values > 0 if keep is None else keep & (values > 0)
                zero = values == 0 if zero is None else zero | (values == 0)
        if self.cluster is not None:
            known = has_value(chunk.columns[self.cluster])
            if not known.all():
                keep = known if keep is None else keep & known
        if keep is None:
            return chunk, 0
        return chunk.take(np.flatnonzero(keep)), 0 if zero is None else int(np.count_nonzero(zero))


def _all_positive(values: Floats) -> bool:
    return bool(values.min() > 0 and values.max() < np.inf)


def _refuse_impossible(values: Floats, what: str, chunk: Chunk) -> None:
    bad = np.flatnonzero((values < 0) | np.isinf(values))
    if bad.size:
        raise DataError(
            f"The {what} at {chunk.place(int(bad[0]))} is {values[bad[0]]:g}. "
            f"A {what} must be finite and not negative; 0 leaves the row out."
        )
