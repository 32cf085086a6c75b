"""Quantile and L1 fits with a penalty or constraints."""
