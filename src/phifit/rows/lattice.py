"""The grid on which a few values lie, whatever its step and origin.

This is simultaneous approximation by fractions with one denominator, by lattice reduction (Lenstra, Lenstra
and Lovász, 1982, §1).
"""

from fractions import Fraction
from itertools import permutations

import numpy as np

from phifit.arrays import Floats

#: The chance below which values that lie on a grid do so by no accident.
_ACCIDENT = 1e-3
#: The share of a vector's square that a swap must leave, at most.
_PROGRESS = 0.9
#: Values are taken as whole multiples of this part of their range, far below their error.
_UNIT = 2**64


def grid_positions(ordered: Floats, noise: float) -> list[int] | None:
    """How many steps each of three or more values is from the first, if all are within `noise` of a grid.

    >>> grid_positions(np.array([0, 1_000_003, 2_345_678, 7_000_001, 9_876_543]) / 2.54e6 + 32, 1e-14)
    [0, 1000003, 2345678, 7000001, 9876543]
    """
    first, *inner, last = map(Fraction, ordered.tolist())
    shares, error = [(x - first) / (last - first) for x in inner], noise / float(last - first)
    weight = int(error * _UNIT) + 1
    basis = np.diag(np.array([weight, *[_UNIT] * len(shares)], object))
    basis[0, 1:] = [round(share * _UNIT) for share in shares]
    _reduce(basis)
    # Rounded decimals lie close to a coarse grid too, whose vector can be the shorter, or mix with the other.
    counts, misses = basis[:, 0] // weight, basis[:, 1:]
    unmixed = (
        counts[i] - round(Fraction(misses[i] @ misses[j], misses[j] @ misses[j] or 1)) * counts[j]
        for i, j in permutations(range(len(basis)), 2)
    )
    for steps in sorted(map(abs, {*counts, *unmixed})):
        positions, slack = [round(share * steps) for share in shares], error * steps
        near = all(abs(share * steps - at) <= slack for share, at in zip(shares, positions, strict=True))
        if near and 0 < steps * (2 * slack) ** len(shares) < _ACCIDENT:
            return [0, *positions, steps]
    return None


def _reduce(basis: np.ndarray) -> None:
    """Replace the rows, of Python's whole numbers, by short combinations of them that span as much."""
    k = 1
    # Orthogonalising in floating point could make the swaps cycle. Exact ones end well within this.
    for _ in range(200 * len(basis) ** 2):
        if k == len(basis):
            break
        upper = np.asarray(np.linalg.qr(basis[: k + 1].astype(float).T, mode="r"))
        largest = 0
        for j in reversed(range(k)):
            if upper[j, j] and (multiple := round(upper[j, k] / upper[j, j])):
                basis[k] -= multiple * basis[j]
                upper[:, k] -= float(multiple) * upper[:, j]
                largest = max(largest, abs(multiple))
        if largest > 2**20:
            # So much has cancelled that the triangle must be computed again.
            continue
        if upper[k, k] ** 2 + upper[k - 1, k] ** 2 < _PROGRESS * upper[k - 1, k - 1] ** 2:
            basis[[k - 1, k]] = basis[[k, k - 1]]
            k = max(k - 1, 1)
        else:
            k += 1
