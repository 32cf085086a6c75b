"""Random numbers that depend on a seed and a row's position alone, so on no block, thread or machine."""

from zlib import crc32

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.compiled.jit import helper, kernel

_GOLDEN = np.uint64(0x9E37_79B9_7F4A_7C15)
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


@kernel
def _fill(positions: Ints, key: int, out: Floats) -> None:
    for i in range(out.size):
        out[i] = uniform_at(positions[i], key)
