"""Settings for the whole suite."""

import gc
import os

import pytest

# Parallel workers already fill the cores, on which BLAS's idle threads would spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Searching the collected tests and their imports for garbage would take a tenth of the run."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
