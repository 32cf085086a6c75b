"""The model that a solved problem stands for."""

from phifit.design.base import Design
from phifit.models.linear import LinearModel
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem


def model_class(design: Design) -> type[LinearModel]:
    if design.linear:
        return LinearModel
    from phifit.models.equation import EquationModel

    return EquationModel


def solved_model(problem: Problem, estimate: Estimate) -> LinearModel:
    return model_class(problem.rows.basis.design).solved(problem, estimate)
