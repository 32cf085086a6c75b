"""Quantile and L1 fits with a penalty or constraints."""

from phifit.solvers.piecewise.solve import solve_piecewise

__all__ = ["solve_piecewise"]
