"""The part of a penalty that is too faint to show beside a loss with corners.

The rounding of the loss's slope, over the penalty's curvature, is the error along a direction in which the
loss is flat. The firm quadratic terms have one value on all such directions, so they can be held there
while the faint terms decide the rest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.objective.regulariser import Regulariser

#: A term with less than this share of the loss's slope decides fewer than ten digits.
FAINT = 1e-6
#: What the objectives of two tied fits can differ by, relative to their terms.
ROUNDING = 64 * EPS


class FaintTerms(NamedTuple):
    """The `faint` terms, and the greatest share of the loss's slope that one has; and the `firm` ones."""

    faint: Regulariser
    force: float
    firm: Regulariser

    @classmethod
    def of(cls, regulariser: Regulariser, norms: Floats, size: float) -> "FaintTerms":
        """`norms` are the columns' root mean squares, and `size` that of the fit's terms."""
        norms, (l1, l2, root) = (
            np.where(norms > 0, norms, 1.0),
            (regulariser.l1, regulariser.l2, regulariser.root),
        )
        forces = l1 / norms, l2 / norms**2 * size, np.square(root / norms).sum(axis=1) * size
        lasso, ridge, block = (force < FAINT for force in forces)
        return cls(
            replace(regulariser, l1=l1 * lasso, l2=l2 * ridge, root=root[block]),
            max(float(force[force < FAINT].max(initial=0.0)) for force in forces),
            replace(regulariser, l1=l1 * ~lasso, l2=l2 * ~ridge, root=root[~block]),
        )

    def lifted(self, force: float, coef: Floats) -> Regulariser:
        """With the faint terms raised to this `force`, and the firm quadratic ones held as at `coef`."""
        firm, raised = self.firm, self.faint.times(force / self.force)
        lower, upper = np.where(firm.l2 > 0, coef, [firm.lower, firm.upper])
        held = replace(raised, l1=raised.l1 + firm.l1, lower=lower, upper=upper)
        return held.with_rows(firm.root, firm.root @ coef, np.ones(len(firm.root), bool), coef)
