"""L1 and quantile regression: minimise Σ w·r·(τ − [r < 0]), exactly."""
