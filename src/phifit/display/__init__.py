"""Summaries, equations, plots and the report."""
