"""The rows of a fit, swept in blocks."""
