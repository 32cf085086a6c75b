"""What solvers give back."""

from dataclasses import dataclass
from math import isnan, nan
from typing import NamedTuple, Protocol

import numpy as np

from phifit.arrays import Floats
from phifit.linalg.factorisation import GramFactorisation
from phifit.notes import Note


@dataclass(frozen=True)
class Solution:
    """How the optimum was found.

    `gap` is the measured distance from optimality, relative to the size of the problem: a duality
    gap, the norm of a gradient or an error bound, as the method has it. `unique` is None where that
    is not known. `history` holds the coefficients, in the user's units, at each step of a descent.
    """

    method: str
    iterations: int
    gap: float
    sweeps: int = 0
    converged: bool = True
    unique: bool | None = None
    history: Floats | None = None


class SEstimate(NamedTuple):
    """The working coefficients at which an MM fit's scale is least.

    `factor` is that of the rows near them where far-out rows make Φ ill conditioned, and else that of all.
    """

    coef: Floats
    factor: GramFactorisation


class ExactFit(NamedTuple):
    """The fit passes through all but `off` rows, counts included: the others have √w·|r| ≤ `tolerance`."""

    off: float
    tolerance: float


class Doubts(NamedTuple):
    """The positions of an equation's parameters that have no value, no error, or no end to their interval."""

    undetermined: tuple[int, ...]
    unmeasured: tuple[int, ...]
    unbounded: tuple[int, ...]


class Trace(Protocol):
    """An equation's sum of squares about its optimum `theta`, which leaves `df` degrees of freedom."""

    @property
    def theta(self) -> Floats: ...

    @property
    def df(self) -> float: ...

    def __call__(self, rise: float) -> Floats:
        """The least and the greatest value of each parameter at which the sum can be within `rise`."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The optimum, in the working basis, with zeros for redundant columns.

    `scale` is None if the loss has none, and `factor` only where the method needs no rank decision. `df` is
    the degrees of freedom used: the rank, or the effective number under a penalty or binding constraints.
    It defaults to the columns that are kept, or without a factor to the coefficients that are not 0.

    For several responses `coef` is responses × columns, `objective` and `scale` are the first's, and
    `responses` holds the estimate of each. `effects` are those of absorbed levels on each column and on y,
    where they are not the ones of least squares that the rows hold.
    """

    coef: Floats
    objective: float
    scale: float | None
    solution: Solution
    factor: GramFactorisation | None
    coef_low: Floats | None = None
    notes: tuple[Note, ...] = ()
    df: float = nan
    exact: ExactFit | None = None
    s_estimate: SEstimate | None = None
    responses: tuple["Estimate", ...] = ()
    doubts: Doubts | None = None
    trace: Trace | None = None
    effects: Floats | None = None

    def __post_init__(self) -> None:
        if isnan(self.df):
            used = self.coef if self.factor is None else self.factor.kept
            object.__setattr__(self, "df", float(np.count_nonzero(used)))

    def response(self, number: int) -> "Estimate":
        """That of one response."""
        return self.responses[number] if self.responses else self

    def after(self, sweeps: int) -> "Estimate":
        """The same, with the sweeps that it took. This is thrice as quick as `dataclasses.replace`."""
        estimate, solution = object.__new__(Estimate), object.__new__(Solution)
        vars(solution).update(vars(self.solution), sweeps=sweeps)
        vars(estimate).update(vars(self), solution=solution)
        return estimate
