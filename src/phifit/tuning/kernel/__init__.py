"""Choosing a kernel, its bandwidths and its strength."""
