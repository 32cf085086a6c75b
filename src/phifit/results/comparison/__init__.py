"""Fits side by side."""

from phifit.results.comparison.result import Comparison as Comparison
