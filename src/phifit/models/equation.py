"""A fitted equation."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.models.linear import LinearModel
from phifit.nonlinear.design import EquationDesign


@dataclass(frozen=True, eq=False)
class EquationModel(LinearModel):
    """The equation with its tangent plane at the optimum, from which errors, bands and tests are taken.

    `working` is what is left of the last step, and is 0 or next to it.
    """

    @property
    def design(self) -> EquationDesign:
        assert isinstance(self.basis.design, EquationDesign)
        return self.basis.design

    @cached_property
    def theta(self) -> Floats:
        """The values that predictions use: `coef`, with a number also where the data determines none."""
        return np.where(np.isnan(self.coef), self.basis.user_coef(self.working), self.coef)

    def predict(self, new: Any) -> Floats:
        if self.estimability is not None:
            return super().predict(new)
        parts = self.design.open(new).sweep(partial(_values, self.design, self.theta))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_chunk(self, chunk: Chunk) -> Floats:
        return self.design.values(chunk, self.theta)


def _values(design: EquationDesign, theta: Floats, chunk: Chunk) -> list[Floats]:
    return [design.values(chunk, theta)]
