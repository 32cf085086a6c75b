"""Names for the array types in signatures, and the way from a sparse one."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)


def dense(matrix: Any) -> Floats:
    """An array as it is, or a sparse matrix as one."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
