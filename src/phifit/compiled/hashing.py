"""Hashes: a table of keys, and random numbers that depend on a seed and a row's position alone."""

from zlib import crc32

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import address_of, each, helper, interpretable, words_at

_GOLDEN = np.uint64(0x9E37_79B9_7F4A_7C15)
_HALF, _WHOLE = np.uint64(32), 2.0**62
_ONE = np.uint64(0x3FF0_0000_0000_0000)
_MIX = np.uint64(0xBF58_476D_1CE4_E5B9), np.uint64(0x94D0_49BB_1331_11EB)


def stream(seed: int, purpose: str) -> int:
    """The key of an independent stream. The purpose salts it, so it never replays the user's generator."""
    return (seed * 0x2545_F491_4F6C_DD1D + crc32(purpose.encode()) * 0xD134_2543_DE82_EF95) % (1 << 63)


def uniform(positions: Ints, key: int) -> Floats:
    """A number in (0, 1) for each position."""
    out = np.empty(len(positions))
    _fill(np.ascontiguousarray(positions, np.int64), key, out)
    return out


@helper
def uniform_at(position: int, key: int) -> float:
    """The number for one position, by the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    word = np.uint64(position) * _GOLDEN + np.uint64(key)
    word = (word ^ (word >> np.uint64(30))) * _MIX[0]
    word = (word ^ (word >> np.uint64(27))) * _MIX[1]
    # As the digits of a number from 1 to 2, since most processors cannot convert a vector of integers.
    digits = np.uint64((word ^ (word >> np.uint64(31))) >> np.uint64(12) | _ONE)
    return digits.view(np.float64) - (1 - 2.0**-53)


@interpretable
def _fill(positions: Ints, key: int, out: Floats) -> None:
    for i in each(out.size):
        out[i] = uniform_at(positions[i], key)


@interpretable
def number_keys(values: Floats, table: Ints, index: Ints, distinct: Floats, count: int) -> int:
    """Double hashing. A slot of `table`, whose size is a power of two, holds 0 or a position plus 1.

    A whole number tries the slot of its own value first, so that keys in a small range never collide. With a
    `count` of −1 nothing is added, and a key that is not there gets −1.
    """
    words, mask = words_at(address_of(values)), table.size - 1
    for i in range(values.size):
        value, word = values[i], (words[i] ^ (words[i] >> _HALF)) * _GOLDEN
        mixed = np.int64(((word ^ (word >> _HALF)) * _GOLDEN) >> _HALF)
        whole = np.int64(value) if abs(value) < _WHOLE else 0
        slot = (whole if whole == value else mixed) & mask
        while table[slot] and distinct[table[slot] - 1] != value:
            slot = (slot + (mixed | 1)) & mask
        if not table[slot] and count >= 0:
            distinct[count] = value
            count += 1
            table[slot] = count
        index[i] = table[slot] - 1
    return count
