"""Dealing rows into folds: by the value of an input, by cluster, or by all that a row holds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.hashing import stream, uniform
from phifit.data.source import PREVIEW_ROWS, Chunk
from phifit.errors import DataError
from phifit.rows.block import Block
from phifit.rows.keys import key_bits
from phifit.rows.rows import Rows
from phifit.tuning.keys import Key, of_content

FOLDS = 5
#: A fold of thousands of values passes this share of the rows only if many rows tie in one of them.
_LOPSIDED = 0.23
#: With fewer values than this, at most one lies between the ends, which is too few to hold out.
_FEWEST_VALUES = 4


class Folds(NamedTuple):
    """`numbers` gives the fold of each row of a chunk, or `FOLDS` for a row that is never held out.

    Such a row is scored by every fold's fit, in equal parts.
    """

    numbers: Callable[[Chunk], Ints]
    dealt: str = "rows"
    #: Whether equal rows are replicates that must tie, for want of values. Their count is dealt out instead.
    splits: bool = False

    @classmethod
    def by_value(cls, key: Key, seed: int) -> "Folds":
        """Rows that share a value share a fold."""
        return cls(partial(_by_value, key, stream(seed, "folds")))

    @classmethod
    def for_size(cls, rows: Rows, variables: list[Key], response: Key, seed: int) -> "Folds":
        """The ends of a lone variable are never held out, so that no fit is asked to extrapolate."""
        key, *others = variables
        if others or rows.weighting.cluster is not None:
            return cls.by_row(rows, response, seed, variables)
        tied = key.distinct.size < max(rows.totals.size, rows.totals.n)
        folds = cls.by_row(rows, response, seed, variables) if tied else cls.by_value(key, seed)
        if folds.splits or key.distinct.size < _FEWEST_VALUES:
            return folds
        return folds._replace(numbers=partial(_without_ends, key, folds.numbers))

    @classmethod
    def by_row(cls, rows: Rows, response: Key, seed: int, variables: Sequence[Key] = ()) -> "Folds":
        """Whole clusters if there are any. Else equal rows share a fold, as a row with a count does."""
        if (cluster := rows.weighting.cluster) is not None:
            key = Key.learnt(rows, partial(_cluster_hashes, stream(seed, "clusters"), cluster))
            return cls.by_value(key, seed)._replace(dealt="clusters")
        # y alone tells most data's rows apart, at no cost for each column.
        folds, totals = cls.by_value(response, seed), rows.totals
        if response.distinct.complete:
            tied = response.distinct.size < max(totals.size, totals.n)
        elif rows.source.resident and rows.weighting.counts is None and _all_differ(rows):
            tied = False
        else:
            tied = rows.sweep(partial(_fold_sizes, folds)).max() > _LOPSIDED * totals.n
        if not tied:
            return folds
        key = Key.learnt(rows, of_content(rows, response, variables))
        cells = np.prod([one.distinct.size for one in (response, *variables)], dtype=float)
        splits = bool(variables) and totals.n > max(cells, 2 * key.distinct.size)
        return cls.by_value(key, seed)._replace(splits=splits)

    def checked(self, filled: int) -> int:
        """The number of folds that have rows, which must be two or more."""
        if filled < 2:
            advice = (
                f'There are too few {self.dealt} to cross-validate. Give a number in the place of "auto".'
            )
            raise DataError("too_few_to_tune", advice)
        return filled


def _by_value(key: Key, salt: int, chunk: Chunk) -> Ints:
    """Each run of `FOLDS` values is dealt round from a random first fold, and a change of sign mirrors all.

    That keeps the folds equal however few the values, and spreads each without following any period.
    """
    steps = key.distinct.steps(key.of_rows(chunk))
    if not key.distinct.complete:
        return (FOLDS * uniform(np.abs(steps).astype(int), salt)).astype(np.int8)
    runs = (np.abs(steps) + FOLDS / 2) // FOLDS
    turns = np.floor(steps) + np.sign(steps * runs) * np.floor(FOLDS * uniform(runs.astype(int), salt))
    return turns.astype(np.int64) % FOLDS


def _without_ends(key: Key, numbers: Callable[[Chunk], Ints], chunk: Chunk) -> Ints:
    folds, values = numbers(chunk), key.of_rows(chunk)
    folds[(values == key.distinct.values[0]) | (values == key.distinct.values[-1])] = FOLDS
    return folds


def _all_differ(rows: Rows) -> bool:
    """Whether y never repeats in rows spread through the data, as a value that unbalanced the folds would."""
    y = rows.basis.design.explained(rows.weighting.apply(rows.source.preview())[0])
    return np.unique(y).size == y.size > PREVIEW_ROWS // 2


def _fold_sizes(folds: Folds, block: Block) -> Floats:
    return np.bincount(folds.numbers(block.chunk), block.counts, FOLDS).astype(float)


def _cluster_hashes(salt: int, cluster: str, chunk: Chunk) -> Floats:
    return uniform(key_bits(chunk.columns[cluster]), salt)
