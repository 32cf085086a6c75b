"""`KernelFit`: the result of `phifit.fit_kernel`."""

from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from phifit.arrays import Floats
from phifit.errors import DataError
from phifit.inference.ranges import Ranges
from phifit.models.kernel import KernelModel
from phifit.objective.estimate import Solution
from phifit.results.summarised import Summarised
from phifit.results.tables import row_frame
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.tuning.record import Selection


@dataclass(frozen=True, eq=False, repr=False)
class KernelFit(Summarised):
    """A fitted kernel model.

    `objective` is Σ w·r² / (2 Σ w) + strength·‖f‖² / 2. `rmse` and `r2` describe the training rows;
    `tuning.score` is the error to expect on new ones. `solution.gap` is the distance of the fitted
    values from the exact optimum's, in root mean square and as a share of y's standard deviation.
    """

    kind: ClassVar[str] = "kernel"

    model: KernelModel
    formula: str | None
    strength: float
    standardize: bool
    objective: float
    rmse: float
    r2: float
    n: float
    solution: Solution
    notes: tuple[str, ...]
    tuning: Selection | None = None
    pandas: bool = False
    training: Rows | None = None
    #: The least and greatest value of each numeric input, for drawing the fit without its data.
    ranges: Ranges = field(default_factory=dict)

    @property
    def kernel(self) -> str:
        return self.model.kernel.name

    @property
    def bandwidth(self) -> float | None:
        """In standard deviations of the inputs, if they were standardised. The linear kernel has none."""
        return None if self.model.kernel.is_linear else self.model.kernel.bandwidth

    @property
    def intercept(self) -> float:
        """The constant term: for a kernel that decays, the prediction far from all the data."""
        return self.model.offset

    @property
    def title(self) -> str:
        return f"Kernel ridge regression ({self.kernel})"

    def predict(self, new: Any) -> Floats:
        """One value per row of `new`; NaN where an input is missing."""
        return self.model.predict(new)

    def rows(self) -> Any:
        """A table of the rows that were fitted: `row`, `line` for a file, `fitted` and `residual`."""
        if self.training is None:
            raise DataError("A saved model does not hold its training rows. Use predict, or fit again.")
        parts = self.training.sweep(partial(_row_columns, self.model))
        return row_frame(
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, self.training.source
        )

    def stats(self) -> dict[str, Any]:
        """The settings and the numbers that describe the whole fit."""
        return {
            "kernel": self.kernel,
            "bandwidth": self.bandwidth,
            "strength": self.strength,
            "standardize": self.standardize,
            "intercept": self.intercept,
            "centres": len(self.model.coef),
            "n": self.n,
            "objective": self.objective,
            "rmse": self.rmse,
            "r2": self.r2,
        }

    def to_dict(self) -> dict[str, Any]:
        """The fit in plain numbers, lists and text, as `--json` prints it."""
        solution = {
            key: getattr(self.solution, key) for key in ("method", "iterations", "sweeps", "gap", "converged")
        }
        tuning = self.tuning and {
            key: np.asarray(getattr(self.tuning, key)).tolist()
            for key in (
                "tuned",
                "rows",
                "bandwidths",
                "bandwidth_scores",
                "strengths",
                "strength_scores",
                "score",
            )
        }
        return {
            "formula": self.formula,
            **self.stats(),
            "solution": solution,
            "tuning": tuning,
            "notes": list(self.notes),
        }

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    def save(self, path: str | PathLike[str]) -> None:
        from phifit.results.saving.file import save

        save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "training": None}


def _row_columns(model: KernelModel, block: Block) -> list[dict[str, Any]]:
    lines, fitted = block.chunk.lines(), model.fitted(block)
    place = {"row": block.positions()} | ({} if lines is None else {"line": lines})
    return [place | {"fitted": fitted, "residual": block.design.response(block.chunk) - fitted}]
