"""Negative doses, which are mostly logarithms given by mistake."""

from functools import partial

import numpy as np

from phifit.arrays import Mask
from phifit.data.source import Chunk
from phifit.errors import DataError
from phifit.expressions.arithmetic import evaluate
from phifit.nonlinear.design import EquationDesign
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.reading.curves import DOSE_RESPONSES, Curve
from phifit.rows.block import Block
from phifit.rows.rows import Rows


def negative_doses(design: EquationDesign, sample: Sample) -> Mask:
    """The rows in which some named curve has one."""
    found = np.zeros(len(sample.y), bool)
    for curve in _dose_responses(design):
        found |= evaluate(curve.x, Chunk(found.size, sample.columns), finite=False) < 0
    return found


def check_doses(design: EquationDesign, sample: Sample, rows: Rows) -> None:
    """The `sample` has each input's extremes, so only naming the row takes a sweep."""
    if _dose_responses(design) and negative_doses(design, sample).any():
        rows.sweep(partial(_refuse, design))


def _dose_responses(design: EquationDesign) -> list[Curve]:
    return [curve for curve in design.curves if curve.name in DOSE_RESPONSES and not curve.x.parameters()]


def _refuse(design: EquationDesign, block: Block) -> None:
    for name, x, _ in _dose_responses(design):
        if (negative := np.flatnonzero(evaluate(x, block.chunk, finite=False) < 0)).size:
            dose = x.args[0] if x.function in ("log", "log2", "log10") else f"10**{x.inside('cross')}"
            raise DataError(
                "negative_dose",
                f"{name}() takes a dose, but {x} is negative at {block.chunk.place(int(negative[0]))}. If it "
                f"is a logarithm, write {name}({dose}). For a step in any x, write logistic({x}) + bottom.",
            )
