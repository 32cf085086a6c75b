"""The settings of the textbook's gradient descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from phifit.errors import OptionError


@dataclass(frozen=True)
class GradientDescent:
    """`iterations` plain steps θ ← θ − step·∇ on Σ w·r², from `start` (zeros), kept in `solution.history`.

    The fit is wherever the last step lands, and says so if that is short of the optimum. The step is by
    default half the largest stable one.

    Examples:
        >>> from phifit import fit
        >>> fit([1, 2], [2, 4], intercept=False, solver=GradientDescent(0.05, 2)).solution.history
        array([[0. ],
               [1. ],
               [1.5]])
    """

    step: float | None = None
    iterations: int = 1000
    start: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.step is not None and not (isinstance(self.step, Real) and 0 < self.step < np.inf):
            raise OptionError(
                "bad_option", f"The step is {self.step!r}. Give a positive number, or leave it out."
            )
        if not (isinstance(self.iterations, Integral) and self.iterations > 0):
            raise OptionError(
                "bad_option", f"iterations is {self.iterations!r}. Give a whole number from 1 up."
            )
        if self.start is not None:
            try:
                start = np.array(self.start, float).ravel()
            except (TypeError, ValueError):
                start = np.array([np.nan])
            if not np.isfinite(start).all():
                raise OptionError(
                    "bad_option", f"The start is {self.start!r}. Give a finite number for each coefficient."
                )
            object.__setattr__(self, "start", tuple(start.tolist()))
