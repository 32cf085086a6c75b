"""Fitted functions: all that predicting needs, and no training row."""
