"""Whether an equation can take the values of another fit, which an F test of the two needs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.compiled.hashing import stream
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.searching.search import search
from phifit.rows.block import Block
from phifit.rows.residuals import total_weights
from phifit.rows.rows import Rows

#: Two curves that agree on this many rows are the same curve.
COMPARED_ROWS = 20_000


def distance_to(rows: Rows, fitted: Callable[[Block], Floats], seed: int) -> float:
    """The least Σ w·(fitted − f(θ))² that the rows' equation reaches, on a sample of them."""
    design = rows.basis.design
    assert isinstance(design, EquationDesign)
    draw = partial(_drawn, fitted, COMPARED_ROWS / rows.totals.size, stream(seed, "nesting"))
    chunks, values, weights = zip(*rows.sweep(draw), strict=True)
    chunk = joined_chunks(chunks)
    columns = {name: design.numbers(chunk)[name] for name in design.program.inputs}
    sample = Sample(columns, np.concatenate(values), np.concatenate(weights), design.codes(chunk))
    found = search(design.program, sample, hints=design.origin, seed=seed)
    return found[0].objective if found else np.inf


def _drawn(
    fitted: Callable[[Block], Floats], chance: float, key: int, block: Block
) -> list[tuple[Chunk, Floats, Floats]]:
    block = block.subset(block.drawn(chance, key))
    return [(block.chunk, fitted(block), total_weights(block))]
