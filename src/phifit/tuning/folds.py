"""Dealing rows into folds: by the value of an input, by cluster, or by all that a row holds."""

from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import stream, uniform
from phifit.data.source import PREVIEW_ROWS, Chunk, Labels
from phifit.errors import DataError
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.tuning.keys import Key, of_content

FOLDS = 5
#: Clusters beyond which chance alone balances the folds.
_MANY_CLUSTERS = 4096
#: A fold of thousands of values passes this share of the rows only if many rows tie in one of them.
_LOPSIDED = 0.23


class Folds(NamedTuple):
    """`numbers` gives the fold of each row of a chunk, or `FOLDS` for a row that is never held out."""

    numbers: Callable[[Chunk], Ints]
    dealt: str = "rows"

    @classmethod
    def by_value(cls, key: Key, seed: int, keep_ends: bool = False) -> "Folds":
        """Rows that share a value share a fold. With `keep_ends`, no fit is asked to extrapolate."""
        return cls(partial(_by_value, key, stream(seed, "folds"), keep_ends))

    @classmethod
    def by_row(cls, rows: Rows, response: Key, seed: int) -> "Folds":
        """Whole clusters if there are any. Else equal rows share a fold, as a row with a count does."""
        if (cluster := rows.weighting.cluster) is not None:
            salt, cuts = stream(seed, "folds"), np.arange(1, FOLDS) / FOLDS
            hashes = rows.sweep(partial(_some_clusters, salt, cluster), _some_of_both)
            if hashes.size < _MANY_CLUSTERS:
                cuts = hashes[np.arange(1, FOLDS) * hashes.size // FOLDS]
            return cls(partial(_by_cluster, salt, cluster, cuts), "clusters")
        # y alone tells most data's rows apart, at no cost for each column.
        folds, totals = cls.by_value(response, seed), rows.totals
        if response.distinct.complete:
            tied = response.distinct.size < max(totals.size, totals.n)
        elif rows.source.resident and rows.weighting.counts is None and _all_differ(rows):
            tied = False
        else:
            tied = rows.sweep(partial(_fold_sizes, folds)).max() > _LOPSIDED * totals.n
        return cls.by_value(Key.learnt(rows, of_content(rows, response)), seed) if tied else folds

    def members(self, chunk: Chunk) -> list[Ints]:
        """The indices of the chunk's rows in each fold, and last of those in none."""
        numbers = self.numbers(chunk)
        return [(numbers == fold).nonzero()[0] for fold in range(FOLDS + 1)]

    def check(self, filled: int) -> None:
        """Refuse data that fills fewer than two folds."""
        if filled < 2:
            raise DataError(
                f'There are too few {self.dealt} to cross-validate. Give a number in the place of "auto".'
            )


def _by_value(key: Key, salt: int, keep_ends: bool, chunk: Chunk) -> Ints:
    """Each run of `FOLDS` values is dealt round from a random first fold, and a change of sign mirrors all.

    That keeps the folds equal however few the values, and spreads each without following any period.
    """
    values, distinct = key.of_rows(chunk), key.distinct
    steps = distinct.steps(values)
    if distinct.complete:
        runs = (np.abs(steps) + FOLDS / 2) // FOLDS
        turns = np.floor(steps) + np.sign(steps * runs) * np.floor(FOLDS * uniform(runs.astype(int), salt))
        folds = turns.astype(np.int64) % FOLDS
    else:
        folds = (FOLDS * uniform(np.abs(steps).astype(int), salt)).astype(np.int8)
    if keep_ends:
        folds[(values == distinct.values[0]) | (values == distinct.values[-1])] = FOLDS
    return folds


def _all_differ(rows: Rows) -> bool:
    """Whether y never repeats in rows spread through the data, as a value that unbalanced the folds would."""
    y = rows.basis.design.response(rows.weighting.apply(rows.source.preview())[0])
    return np.unique(y).size == y.size > PREVIEW_ROWS // 2


def _fold_sizes(folds: Folds, block: Block) -> Floats:
    return np.bincount(folds.numbers(block.chunk), block.counts, FOLDS).astype(float)


def _by_cluster(salt: int, cluster: str, cuts: Floats, chunk: Chunk) -> Ints:
    return np.searchsorted(cuts, _cluster_hashes(salt, chunk.columns[cluster]), "right")


def _cluster_hashes(salt: int, keys: Floats | Labels) -> Floats:
    if not isinstance(keys, Labels):
        return uniform((keys + 0.0).view(np.int64) % ((1 << 61) - 1), salt)
    used, codes = np.unique(keys.codes, return_inverse=True)
    texts = (keys.levels[code].encode(errors="replace") for code in used.tolist())
    words = b"".join(blake2b(text, digest_size=8).digest() for text in texts)
    return uniform(np.frombuffer(words, "<i8").copy(), salt)[codes]


def _some_clusters(salt: int, cluster: str, block: Block) -> Floats:
    return np.unique(_cluster_hashes(salt, block.chunk.columns[cluster]))[:_MANY_CLUSTERS]


def _some_of_both(left: Floats, right: Floats) -> Floats:
    return np.union1d(left, right)[:_MANY_CLUSTERS]
