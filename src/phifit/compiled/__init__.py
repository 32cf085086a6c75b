"""Numba's settings and cache, and every kernel that reads memory by address."""
