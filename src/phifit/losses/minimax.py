"""The largest absolute residual."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.notes import Note
from phifit.objective.estimate import Estimate
from phifit.objective.problem import ConicRows, Loss, Problem


@dataclass(frozen=True)
class Linf(Loss):
    """Minimax: the largest √w·|r|."""

    kind = example = "linf"
    title, label = "Minimax (L∞)", "linf (minimax)"
    objective_name, score_name = "max |r|", "largest absolute error"
    why_irregular = "a minimax fit rests on a few extreme rows"
    additive = has_scale = False

    def value(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return np.sqrt(weights) * np.abs(residuals)

    def score(self, residuals: Floats, weights: Floats | float, scale: float) -> Floats:
        return np.sqrt(weights) * np.sign(residuals)

    def why_unsupported(self, penalised: bool, constrained: bool) -> Note | None:
        advice = 'The loss "linf" is no mean over rows, so it takes no penalty. Use constraints instead.'
        return Note("unsupported_penalty", advice) if penalised else None

    def solve(self, problem: Problem, start: Estimate | None = None) -> Estimate:
        from phifit.solvers.minimax import solve_minimax

        return solve_minimax(problem, start)

    def conic(self, problem: Problem, rows: ConicRows) -> Any:
        return rows.cp.norm_inf(rows.cp.multiply(np.sqrt(rows.weights), rows.residuals))
