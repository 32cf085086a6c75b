"""L1 and quantile regression: minimise Σ w·r·(τ − [r < 0]), exactly."""

from phifit.solvers.quantile.solve import solve_levels, solve_quantile

__all__ = ["solve_levels", "solve_quantile"]
