"""A fitted equation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.models.linear import LinearModel
from phifit.nonlinear.design import EquationDesign
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block


@dataclass(frozen=True, eq=False)
class EquationModel(LinearModel):
    """The equation with its tangent plane at the optimum, from which errors, bands and tests are taken.

    `working` is what is left of the last step, and is 0 or next to it.
    """

    @classmethod
    def solved(cls, problem: Problem, estimate: Estimate) -> "EquationModel":
        """What the data leaves open is NaN. A limit of curves still predicts between the rows."""
        basis = problem.rows.basis
        assert basis.design.origin is not None
        coef = basis.design.origin + estimate.coef * basis.scale
        model = cls(basis, estimate.coef, coef, np.ones(coef.size, bool), np.empty((coef.size, 0)))
        if not (estimate.doubts and estimate.doubts.undetermined):
            return model
        coef[list(estimate.doubts.undetermined)] = np.nan
        if not any(note.code == "inseparable" for note in estimate.notes):
            return model
        return replace(model, estimability=LinearModel.solved(problem, estimate).estimability)

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in np.flatnonzero(np.isnan(np.atleast_2d(self.coef)).any(axis=0)))

    @property
    def design(self) -> EquationDesign:
        assert isinstance(self.basis.design, EquationDesign)
        return self.basis.design

    @cached_property
    def theta(self) -> Floats:
        """The values that predictions use: `coef`, with a number also where the data determines none."""
        assert self.design.origin is not None
        reached = self.design.origin + self.working * self.basis.scale
        return np.where(np.isfinite(self.coef), self.coef, reached)

    def beside(self, others: Sequence[LinearModel]) -> "EquationModel":
        models = [one for one in (self, *others) if isinstance(one, EquationModel)]
        steps = self.working + np.array([one.theta - self.theta for one in models]) / self.basis.scale
        return replace(self, working=steps, coef=np.array([one.coef for one in models]))

    def fitted(self, block: Block) -> Floats:
        return self.predict_chunk(block.chunk)

    def predict(self, new: Any) -> Floats:
        if self.estimability is not None:
            return super().predict(new)
        parts = self.design.open(new).sweep(partial(_predicted, self))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_chunk(self, chunk: Chunk) -> Floats:
        if self.theta.ndim == 1:
            return self.design.values(chunk, self.theta)
        return np.column_stack([self.design.values(chunk, one) for one in self.theta])


def _predicted(model: EquationModel, chunk: Chunk) -> list[Floats]:
    return [model.predict_chunk(chunk)]
