"""Least squares: plain, penalised or constrained, and by group."""
