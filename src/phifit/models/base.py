"""The protocol of a fitted function."""

from collections.abc import Callable
from typing import Any, Protocol

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.design.base import Design
from phifit.rows.block import Block
from phifit.rows.working_basis import WorkingBasis


class Model(Protocol):
    """Frozen and picklable. A subclass gives `basis`, `fitted`, `jacobian` and `magnitude`."""

    #: What turns inputs into the blocks that `fitted` takes.
    basis: WorkingBasis

    @property
    def design(self) -> Design:
        """The inputs, how each was read, and the columns that are made of them."""
        return self.basis.design

    def fitted(self, block: Block) -> Floats:
        """The prediction for each row of a block, whether or not the fit determines it."""

    def jacobian(self, block: Block) -> Block:
        """The derivatives of the predictions in the working coefficients, which intervals rest on."""

    def magnitude(self) -> float:
        """About how large the parts of a prediction are. They may cancel, so its rounding goes with this."""

    def evaluate(self, function: Callable[[Block], Floats], new: Any) -> Floats:
        """`function` of new inputs; NaN where one is missing, or the fit does not determine a prediction."""
        return self.basis.evaluate(function, new)

    def predict(self, new: Any) -> Floats:
        return self.evaluate(self.fitted, new)

    def predict_chunk(self, chunk: Chunk) -> Floats:
        """The prediction for a chunk of training rows, which the fit determines."""
        return self.basis.evaluate_chunk(self.fitted, chunk)
