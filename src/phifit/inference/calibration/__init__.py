"""Inverse prediction: the input at which a curve has a measured value."""
