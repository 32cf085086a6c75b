"""The design matrix as sweeps over numeric blocks, and the compiled kernels on them."""
