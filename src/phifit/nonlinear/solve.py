"""The optimum of an equation."""

from dataclasses import replace

import numpy as np

from phifit.data.joining import joined_chunks
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.sample import Sample
from phifit.nonlinear.search import search
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve


def solve_equation(problem: Problem) -> tuple[Problem, Estimate]:
    """The problem linearised at its optimum, and the solution of that, which is a step of next to nothing."""
    rows, design = problem.rows, problem.rows.basis.design
    assert isinstance(design, EquationDesign)
    chunks, weights = zip(*rows.sweep(_kept), strict=True)
    chunk = joined_chunks(chunks)
    columns = {name: chunk.columns[name] for name in design.program.inputs}
    total = None if weights[0] is None else np.concatenate(weights)
    sample = Sample(columns, design.response(chunk), total, design.codes(chunk))
    theta = search(design.program, sample, hints=design.hints(), seed=problem.seed)[0].theta
    for _ in range(50):
        linear = replace(problem, rows=Rows.open(rows.source, design.at(theta), rows.weighting))
        estimate = solve(linear)
        before, theta = theta, linear.rows.basis.user_coef(estimate.coef)
        if np.allclose(before, theta, 1e-11, 0):
            break
    return linear, estimate


def _kept(block: Block) -> list:
    return [(block.chunk, block.total_weight)]
