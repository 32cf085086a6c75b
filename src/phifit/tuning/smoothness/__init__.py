"""Choosing the size and the smoothness of `s()` terms."""
