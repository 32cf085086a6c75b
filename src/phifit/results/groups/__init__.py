"""Fits by group."""

from phifit.results.groups.result import Groups as Groups
