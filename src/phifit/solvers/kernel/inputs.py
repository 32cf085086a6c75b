"""From rows of Φ to the points that a kernel compares, and on to the columns of its landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from phifit.arrays import EPS, Floats
from phifit.bases.kernel import Kernel, Landmarks
from phifit.data.source import Chunk, Source
from phifit.design.base import Columns, Design, Term
from phifit.design.products import Family, Product
from phifit.errors import DataError
from phifit.linalg.moments import Moments
from phifit.notes import Option
from phifit.rows.block import Block
from phifit.rows.sample import Matrix, Sample
from phifit.rows.screening import incomplete_rows
from phifit.rows.working_basis import WorkingBasis

#: Values of a block that are made dense at once.
SLAB_CELLS = 1 << 20
INPUT_RANGE = 1e-100, 1e100
#: A row of landmark columns counts as no more values, so that blocks stay long beside their Gram matrix.
MOST_CELLS = 256


@dataclass(frozen=True, eq=False)
class Scaling:
    """A point is (the working columns after the intercept − shift) · scale."""

    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, basis: WorkingBasis, moments: Moments, kernel: Kernel, standardize: bool) -> "Scaling":
        """Centre wherever that leaves the fit as it is, since distances and products are then accurate."""
        at = slice(basis.design.intercept, basis.width)
        scale, deviations = basis.scale[at], np.sqrt(moments.variances[at])
        centred = kernel.is_radial or (basis.design.intercept if kernel.is_linear else standardize)
        spread = np.where((deviations > 0) & standardize, deviations, scale)
        reach = float((deviations / spread).max())
        if reach and not INPUT_RANGE[0] < reach < INPUT_RANGE[1]:
            raise DataError(
                "out_of_range",
                f"The inputs vary by about {reach:.0e}, and their squares would not fit in a float64. Use ",
                Option("standardize", True),
                ", or express them in other units.",
            )
        return cls(moments.means[at] if centred else -basis.shift[at] * scale, 1 / spread)

    def __call__(self, phi: Floats) -> Floats:
        """Rows of Φ, as inputs × points."""
        x = np.subtract(phi.T[-self.shift.size :], self.shift[:, None], order="C")
        x *= self.scale[:, None]
        return x

    def points(self, sample: Sample) -> Sample:
        """The sample with the points as its matrix."""
        return sample._replace(matrix=Matrix(self(sample.phi), np.arange(self.shift.size)))

    def slabs(self, block: Block) -> Iterator[tuple[slice, Floats]]:
        """Runs of the block's rows that stay small when they are made dense, and their points."""
        step = max(SLAB_CELLS // block.full_width, 16)
        for start in range(0, block.size, step):
            index = np.arange(start, min(start + step, block.size))
            yield slice(start, start + step), self(block.full_rows(index)[:, : block.width])


class LandmarkDesign(Design):
    """The columns of `landmarks`, at the points that `scaling` makes of the rows in `basis`."""

    variables, notes, to_user, precision = (), (), None, EPS

    def __init__(self, basis: WorkingBasis, scaling: Scaling, landmarks: Landmarks) -> None:
        self.basis, self.scaling, self.landmarks, given = basis, scaling, landmarks, basis.design
        self.intercept, self.response_name = given.intercept, given.response_name
        self.types, self.response_types = given.types, given.response_types
        self.names = *given.names[: self.intercept], *(f"kernel{suffix}" for suffix in landmarks.suffixes())
        self.terms = (Term("kernel", self.intercept, len(self.names)),)
        self.families, self.products = (Family((), landmarks),), (Product((), (0,)),)
        self.dense_width = given.dense_width + min(landmarks.width // 2, MOST_CELLS)

    def open(self, new: Any) -> Source:
        return self.basis.design.open(new)

    def response(self, chunk: Chunk) -> Floats:
        return self.basis.design.explained(chunk) - self.basis.response_shift[0]

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        block = Block(chunk, self.basis.design, self.basis.centre, fitting=fitting)
        parts = [self.landmarks.at(x) for _, x in self.scaling.slabs(block)]
        values = parts[0] if len(parts) == 1 else np.hstack([np.empty((self.landmarks.width, 0)), *parts])
        return Columns([(int(self.intercept), values.T)], missing=incomplete_rows(block))
