"""Which columns a penalty applies to, whatever the rows."""

from dataclasses import replace

import numpy as np

from phifit.arrays import Mask
from phifit.objective.problem import Problem
from phifit.solvers.regularise import column_strengths


def penalised_columns(problem: Problem) -> Mask:
    """Constant ones count too, though standardising gives them no weight."""
    penalty, penalised = problem.penalty, np.zeros(problem.rows.width, bool)
    if penalty is not None and penalty.strength:
        penalised = column_strengths(replace(penalty, strength=1.0), problem.rows.basis.design) > 0
    for block in problem.blocks:
        penalised[block.columns] |= block.strength > 0
    return penalised


def ignores_centring(problem: Problem) -> bool:
    """Whether the penalty applies to no power, and to nothing that is centred or that centring adds to."""
    design, penalised = problem.rows.basis.design, penalised_columns(problem)
    touched = design.degrees > 1
    if design.to_user is not None:
        mixed = design.to_user[0] != np.eye(penalised.size)
        touched |= mixed.any(axis=0) | mixed.any(axis=1)
    return not (touched & penalised).any()
