"""A kernel's fit."""

from phifit.results.kernel.result import KernelFit as KernelFit
