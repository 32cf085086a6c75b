"""`s()` terms: their knots and smoothness by REML, the exact fit at those, and its posterior."""
