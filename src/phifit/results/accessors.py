"""The values that every result gives by coefficient, by fitted row and by new row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.arrays import Floats
from phifit.data.alignment import index_of_new, shared_index
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import OptionError
from phifit.results.new_rows import opened, undoing, undone
from phifit.results.own_rows import RowValues
from phifit.results.tables import frame

if TYPE_CHECKING:
    from phifit.inference.calibration.inverse import Calibration
    from phifit.inference.intervals import Band

Columns = dict[str, Any]


class Accessors(ABC):
    """A result gives the hooks at the end, or inherits their refusals."""

    pandas: bool
    weight_rule: WeightRule | None

    @property
    @abstractmethod
    def learnt_design(self) -> Design:
        """The design that reads new data. Where there are several, all read the same inputs."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """A name for each column that `predict` gives."""
        return ("fit",)

    @property
    def params(self) -> Mapping[str, Any]:
        """Each coefficient by name, read-only. With several responses or keys, an array over those."""
        names, coef = self._coefficients()
        (columns := np.array(coef.T)).flags.writeable = False
        return MappingProxyType(dict(zip(names, columns if coef.ndim > 1 else coef.tolist(), strict=True)))

    @property
    def fitted(self) -> Any:
        """The fitted value of each row of the input, in its order; NaN where the row was left out.

        It has a column for each of several `outputs`, and is pandas, with the data's index, where pandas
        went in. The data is read again, so a loaded result has none.
        """
        return self._row_values(False).labelled("fitted", self.outputs)

    @property
    def residuals(self) -> Any:
        """The left side less `fitted`, in the same form. They are not weighted."""
        return self._row_values(True).labelled("residual", self.outputs)

    def predict(self, new: Any, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """An array with a value per row of `new` and output; NaN for a missing input, or if undetermined.

        Args:
            unseen: "nan" gives NaN for a level that the fit never saw, in the place of an error.
            back: Undo the left side's function, so that `log(y) ~ x` predicts y. That is the median of y,
                and not its mean. Where the left side reads several columns, this may name the one wanted.
        """
        if unseen == "error" and back is False:
            return self._predict(new)
        design = self.learnt_design
        return undone(design, back, new, self._predict(opened(design, new, unseen)))

    def interval(
        self,
        new: Any,
        kind: str = "confidence",
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        unseen: str = "error",
        back: bool | str = False,
    ) -> Any:
        """A row per row of `new`: `fit`, `lower`, `upper`. Several quantiles or losses give each its three.

        A "confidence" interval holds the true curve, and a "prediction" interval a new reading. That
        scatters by the fit's own rule, unless `weights` or `sigma` gives an array, a column of `new` or
        another rule. `weights=m` is for the mean of m readings. If the spread cannot be known, it warns.
        `unseen` and `back` are as in `predict`.
        """
        index = self._index_of(new, weights=weights, sigma=sigma)
        given = new, kind, level, weights, sigma
        columns = self._of_each(lambda fit: fit.interval_columns(*given, unseen=unseen, back=back))
        return frame(columns, self.pandas, index)

    def interval_columns(
        self,
        new: Any,
        kind: str = "confidence",
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        unseen: str = "error",
        back: bool | str = False,
    ) -> Columns:
        """One fit's `interval` as a dict of arrays."""
        band = self.band(kind, level)
        curve = band.curve(opened(self.learnt_design, new, unseen))
        ends = band.around(curve, new, weights, sigma)
        return self._ends(undone(self.learnt_design, back, new, ends, limits=True))

    def inverse(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        back: bool | str = False,
        extrapolate: bool = False,
    ) -> Any:
        """The input at which a curve in one input predicts each y: `y`, `x`, `lower`, `upper`, `note`.

        Where the data's range holds no such x, or several, `x` is NaN and `note` says so. The interval
        is for one new reading ("prediction"; for the mean of m, give `weights=m`) or for an exact y
        ("confidence", which is all that a quantile has). An input of dates gives dates, in UTC.

        Args:
            at: Any other inputs, each at one value or level; and the columns that the weights or the left
                side read, at one value or one for each y.
            back: y is in the response's own units, and not in those of the left side's function.
            extrapolate: Where the range holds no x, follow the curve beyond it until it turns.
        """
        index = self._index_of_readings(y, at, weights=weights, sigma=sigma)
        given, more = (y, kind, level, weights, sigma), {"at": at, "back": back, "extrapolate": extrapolate}
        columns = self._of_each(lambda fit: fit.inverse_columns(*given, **more))  # type: ignore[arg-type]
        return frame(columns, self.pandas, index)

    def inverse_columns(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        back: bool | str = False,
        extrapolate: bool = False,
    ) -> Columns:
        """One fit's `inverse` as a dict of arrays."""
        from phifit.inference.calibration.inputs import measured
        from phifit.inference.calibration.inverse import solve

        fit = self._calibration()
        values = measured(y, fit.design, undo := undoing(fit.design, back))
        words, columns = solve(fit, values, kind, level, weights, sigma, at, undo, extrapolate)
        return words.table(columns)

    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        """What `interval` evaluates, for callers that want arrays or work a chunk at a time."""
        raise self._not_a_single_fit()

    def _index_of(self, new: Any, *keys: str, **beside: Any) -> Any:
        design, rule = self.learnt_design, self.weight_rule
        return index_of_new(new, (*design.inputs, *keys, *(rule.columns if rule else ())), **beside)

    def _index_of_readings(self, y: Any, at: Any, **beside: Any) -> Any:
        held = {f'at["{name}"]': at[name] for name in at} if isinstance(at, Mapping) else {}
        return shared_index({"y": y, **beside, **held})

    def _ends(self, ends: Floats) -> Columns:
        return dict(zip(("fit", "lower", "upper"), ends.T.copy(), strict=True))

    def _of_each(self, columns: Callable[["Accessors"], Columns]) -> Columns:
        """The columns of each fit that answers for every row."""
        return columns(self)

    def _coefficients(self) -> tuple[tuple[str, ...], Floats]:
        table = "This kind of model has no coefficients. Use predict, or save it."
        raise OptionError("no_equation", table)

    @abstractmethod
    def _row_values(self, residuals: bool) -> RowValues: ...

    def _predict(self, new: Any) -> Floats:
        raise self._not_a_single_fit()

    def _calibration(self) -> "Calibration":
        raise self._not_a_single_fit()

    def _not_a_single_fit(self) -> OptionError:
        kind = getattr(self, "kind", "")
        advice = f"Intervals and inverse predictions need a single fit, but this is a {kind} model."
        return OptionError("not_a_single_fit", advice, kind=kind)
