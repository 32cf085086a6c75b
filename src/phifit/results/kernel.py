"""`KernelFit`: the result of `phifit.fit_kernel`."""

from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from phifit.arrays import Floats
from phifit.bases.kernel import kernel_name
from phifit.design.base import Design
from phifit.display.displayable import Details
from phifit.display.formatting import counted, number
from phifit.display.plots.plot_data import PlotData
from phifit.display.summary import figures
from phifit.display.text.outline import Outline
from phifit.errors import DataError, OptionError
from phifit.inference.diagnostics.per_row import places, stacked
from phifit.inference.ranges import Ranges
from phifit.models.kernel import KernelModel
from phifit.objective.estimate import Solution
from phifit.results.base import Result
from phifit.results.tables import plain, row_frame
from phifit.results.weights import weight_setting, weight_values
from phifit.rows.block import Block
from phifit.rows.rows import Rows, RowTotals
from phifit.tuning.record import Selection

_SOLUTION = "method", "iterations", "sweeps", "gap", "converged"
_TUNING = "tuned", "rows", "bandwidths", "bandwidth_scores", "strengths", "strength_scores", "score"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelFit(Result):
    """A fitted kernel model.

    `objective` is Σ w·r² / (2 Σ w) + strength·‖f‖² / 2. `rmse` and `r2` describe the training rows;
    `tuning.score` is the error to expect on new ones. `solution.gap` is the distance of the fitted
    values from the exact optimum's, in root mean square and as a share of y's standard deviation.
    """

    kind: ClassVar[str] = "kernel"

    model: KernelModel
    strength: float
    standardize: bool
    objective: float
    rmse: float
    r2: float
    n: int | float
    solution: Solution
    tuning: Selection | None = None
    extents: Ranges = field(default_factory=dict)
    training: Rows | None = None

    @property
    def learnt_design(self) -> Design:
        return self.model.design

    @property
    def ranges(self) -> Ranges:
        return self.extents

    @property
    def totals(self) -> RowTotals:
        """How many rows were used and left out."""
        return self._data().totals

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
        return self.model.predict(new)

    def rows(self) -> Any:
        """A table of the rows that were fitted: `row`, `line` for a file, `fitted` and `residual`."""
        parts = self._data().sweep(partial(_row_columns, self.model))
        return row_frame(stacked(parts), self._data().source)

    def stats(self) -> dict[str, Any]:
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
        solution = {key: value for key, value in vars(self.solution).items() if key in _SOLUTION}
        tuning = self.tuning and dict(zip(_TUNING, attrgetter(*_TUNING)(self.tuning), strict=True))
        rest = {"solution": solution, "tuning": tuning, "notes": self.notes}
        return plain({"formula": self.formula, **weight_values(self.weight_rule), **self.stats(), **rest})

    def columns(self, level: float = 0.95) -> NoReturn:
        raise _no_coefficients()

    def equation(self, style: str = "text") -> NoReturn:
        raise _no_coefficients()

    def outline(self, limit: int) -> Outline:
        setting, tuned = [counted(self.n, "row")], self.tuning.tuned if self.tuning else ()
        for name, value in ("bandwidth", self.bandwidth), ("strength", self.strength):
            if value is not None:
                setting.append(f"{name} {number(value, 4)}{' (tuned)' if name in tuned else ''}")
        setting.append(counted(self.model.coef.size, "centre"))
        setting += weight_setting(self.weight_rule)
        stats = {"r2": self.r2, "rmse": self.rmse, "score": self.tuning.score if self.tuning else np.nan}
        shown = figures(stats, {"rmse": "RMSE", "score": "leave-one-out RMSE"})
        return Outline(self.title, self.formula or "", setting, [], shown, self.notes)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        labels = [f"{self.kernel} kernel"]
        curves = PlotData.of(self.learnt_design, self.title, self.formula, labels, self.predict)
        return replace(curves, ranges=self.ranges) if self.training is None else curves.over(self.training)

    def details(self) -> Details:
        return Details(
            (f"{self.kernel} kernel", "", ""), single=True, solution=self.solution, selection=self.tuning
        )

    def detached(self) -> Self:
        return replace(self, training=None)

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require

        fit = codec.restored(cls, record)
        model = fit.model
        inputs = model.basis.width - model.basis.design.intercept
        require(kernel_name(model.kernel.name) == model.kernel.name, "the kernel is misspelt")
        require(1e-150 < model.kernel.bandwidth < 1e150, "the bandwidth is out of range")
        codec.require_shape(model.coef, "coef", None)
        codec.require_shape(model.centres, "centres", inputs, model.coef.size)
        codec.require_shape(model.inputs.shift, "shift", inputs)
        codec.require_shape(model.inputs.scale, "scale", inputs)
        parts = model.coef, model.centres, model.inputs.shift, model.inputs.scale, model.offset
        require(all(np.isfinite(part).all() for part in parts), "the model has a value that is not finite")
        return fit

    def _data(self) -> Rows:
        if self.training is None:
            raise DataError(
                "no_rows", "A saved model does not hold its training rows. Use predict, or fit again."
            )
        return self.training


def _no_coefficients() -> OptionError:
    return OptionError(
        "no_equation", "A kernel model has no coefficients or equation. Use predict, or save it."
    )


def _row_columns(model: KernelModel, block: Block) -> list[dict[str, Any]]:
    fitted = model.fitted(block)
    return [places(block) | {"fitted": fitted, "residual": block.design.response(block.chunk) - fitted}]
