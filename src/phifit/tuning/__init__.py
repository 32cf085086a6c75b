"""Choosing sizes, strengths and bandwidths from the data."""
