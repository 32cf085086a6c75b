"""Dealing rows into folds, by a hash of the seed and the row's position or its cluster."""

from dataclasses import dataclass
from functools import partial
from hashlib import blake2b

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.source import Chunk, Labels
from phifit.errors import DataError
from phifit.linalg.block import Block
from phifit.linalg.hashing import stream, uniform
from phifit.linalg.rows import Rows

FOLDS = 5
#: Clusters beyond which chance alone balances the folds.
_MANY_CLUSTERS = 4096


@dataclass(frozen=True, eq=False)
class Folds:
    """Clusters go whole into the fold whose stretch between `cuts` their hash falls in.

    Otherwise each run of `FOLDS` rows is dealt round from a random first fold. That keeps the folds equal
    however few the rows, and spreads each over sorted data, without following any period in it.
    """

    key: int
    cluster: str | None
    cuts: Floats

    @classmethod
    def of(cls, rows: Rows, seed: int) -> "Folds":
        key, cluster = stream(seed, "folds"), rows.weighting.cluster
        cuts = np.arange(1, FOLDS) / FOLDS
        if cluster is not None:
            hashes = rows.sweep(partial(_some_clusters, key, cluster), _some_of_both)
            if hashes.size < _MANY_CLUSTERS:
                cuts = hashes[np.arange(1, FOLDS) * hashes.size // FOLDS]
        return cls(key, cluster, cuts)

    def members(self, chunk: Chunk) -> list[Ints]:
        """The indices of the chunk's rows in each fold."""
        if self.cluster is None:
            runs, turn = np.divmod(chunk.positions(), FOLDS)
            folds = (turn + (FOLDS * uniform(runs, self.key)).astype(np.int64)) % FOLDS
        else:
            folds = np.searchsorted(
                self.cuts, _cluster_hashes(self.key, chunk.columns[self.cluster]), "right"
            )
        return [np.flatnonzero(folds == fold) for fold in range(FOLDS)]

    def check(self, filled: int) -> None:
        """Refuse data that fills fewer than two folds."""
        if filled < 2:
            what = "rows" if self.cluster is None else "clusters"
            raise DataError(
                f'There are too few {what} to cross-validate. Give a number in the place of "auto".'
            )


def _cluster_hashes(key: int, keys: Floats | Labels) -> Floats:
    if not isinstance(keys, Labels):
        return uniform((keys + 0.0).view(np.int64) % ((1 << 61) - 1), key)
    used, codes = np.unique(keys.codes, return_inverse=True)
    texts = (keys.levels[code].encode(errors="replace") for code in used.tolist())
    words = b"".join(blake2b(text, digest_size=8).digest() for text in texts)
    return uniform(np.frombuffer(words, "<i8").copy(), key)[codes]


def _some_clusters(key: int, cluster: str, block: Block) -> Floats:
    return np.unique(_cluster_hashes(key, block.chunk.columns[cluster]))[:_MANY_CLUSTERS]


def _some_of_both(left: Floats, right: Floats) -> Floats:
    return np.union1d(left, right)[:_MANY_CLUSTERS]
