"""`SingleFit`: what a fit with coefficients and a kernel's fit do alike, from their model and their band."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from phifit.arrays import Floats
from phifit.design.base import Design
from phifit.errors import DataError
from phifit.models.base import Model
from phifit.results.accessors import Asked, Columns
from phifit.results.base import Result
from phifit.results.new_rows import opened, undoing, undone
from phifit.results.own_rows import RowValues
from phifit.results.tables import band_columns, row_frame
from phifit.rows.rows import Rows, RowTotals

if TYPE_CHECKING:
    from phifit.inference.calibration.inverse import Calibration
    from phifit.inference.intervals import Band

T = TypeVar("T")


class SingleFit(Result, Generic[T]):
    """One model. `training`, which is None once it is loaded or unpickled, has the `problem` it solved."""

    model: Model
    training: T | None

    @abstractmethod
    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        """What `interval` evaluates, for callers that want arrays or work a chunk at a time."""

    @abstractmethod
    def has_interval(self, kind: str = "confidence") -> bool:
        """Whether `interval` can give this kind."""

    @abstractmethod
    def row_columns(self, flagged: bool = False) -> Columns:
        """`rows`, or with `flagged` `outliers`, as a dict of arrays."""

    @abstractmethod
    def _calibration(self) -> "Calibration": ...

    @property
    def learnt_design(self) -> Design:
        return self.model.design

    @property
    def totals(self) -> RowTotals:
        """How many rows were used and left out."""
        return self._rows.totals

    def data(self) -> T:
        """The way back to the rows that were fitted."""
        if self.training is None:
            raise DataError(
                "no_rows",
                "This fit was loaded or unpickled, so it no longer has its rows. Fit it to the data again "
                "for per-row results; predictions, intervals and tables need no training rows.",
            )
        return self.training

    def predict(self, new: Any, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """A value per row of `new`, or a row of them for several responses; see `Result.predict`."""
        if unseen == "error" and back is False:
            return self.model.predict(new)
        design = self.learnt_design
        return undone(design, back, new, self.model.predict(opened(design, new, unseen)))

    def outliers(self) -> Any:
        """The flagged rows of `rows`, found without holding the others. 5% of clean data sets have any."""
        return row_frame(self.row_columns(flagged=True), self._rows.source, flagged=True)

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> Columns:
        from phifit.results.derived import slope_columns

        return slope_columns(name, at, level, self)

    @property
    def _rows(self) -> Rows:
        training: Any = self.data()
        return training.problem.rows

    def _row_values(self, residuals: bool) -> RowValues:
        return RowValues.of(self._rows, self.model, residuals)

    def _interval(self, new: Any, asked: Asked) -> Columns:
        band, design = self.band(asked.kind, asked.level), self.learnt_design
        ends = band.around(band.curve(opened(design, new, asked.unseen)), new, asked.weights, asked.sigma)
        return band_columns(undone(design, asked.back, new, ends, limits=True))

    def _inverse(self, y: Any, asked: Asked) -> Columns:
        from phifit.inference.calibration.inputs import measured
        from phifit.inference.calibration.inverse import solve

        (kind, level, weights, sigma, _, back, _, at, extrapolate), fit = asked, self._calibration()
        values = measured(y, fit.design, undo := undoing(fit.design, back))
        words, columns = solve(fit, values, kind, level, weights, sigma, at, undo, extrapolate)
        return words.table(columns)
