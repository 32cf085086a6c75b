"""The functions that users call: thin fronts that check options and join the layers."""

from phifit.compiled.jit import interpreting

# Numba's import makes tens of thousands of small calls. Deep in a chain of imports they can straddle the
# end of a chunk of CPython's frame stack, which is then mapped and unmapped for each, at a cost of 0.2 s.
if not interpreting():
    import phifit.compiled.machine  # noqa: F401
