"""Covariances, intervals, diagnostics and outliers."""
