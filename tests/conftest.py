"""Settings for the whole suite."""

import os

# Parallel workers already fill the cores, on which BLAS's idle threads would spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
