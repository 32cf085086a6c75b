"""Kernel ridge regression, without the kernel matrix in memory."""
