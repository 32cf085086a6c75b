"""The values that every result gives by coefficient, by fitted row and by new row."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.alignment import index_of_new, shared_index
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import OptionError
from phifit.notes import Option
from phifit.results.own_rows import RowValues
from phifit.results.tables import frame

Columns = dict[str, Any]


class Asked(NamedTuple):
    """The options of `interval` or `inverse`, as a set hands them on to its fits."""

    kind: Any
    level: float
    weights: Any
    sigma: Any
    by: Any
    back: bool | str
    unseen: str = "error"
    at: Mapping[str, Any] | None = None
    extrapolate: bool = False


class Accessors(ABC):
    """A result gives the hooks at the end."""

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
    def group_columns(self) -> tuple[str, ...]:
        """The columns that say which fit answers for a new row, if that differs between rows."""
        return ()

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

    @abstractmethod
    def predict(self, new: Any, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """An array with a value per row of `new` and output; NaN for a missing input, or if undetermined.

        Args:
            unseen: "nan" gives NaN for a level that the fit never saw, in the place of an error.
            back: Undo the left side's function, so that `log(y) ~ x` predicts y. That is the median of y,
                and not its mean. Where the left side reads several columns, this may name the one wanted.
        """

    def interval(
        self,
        new: Any,
        kind: str = "confidence",
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        by: Any = None,
        unseen: str = "error",
        back: bool | str = False,
    ) -> Any:
        """A row per row of `new`: `fit`, `lower`, `upper`. Several quantiles or losses give each its three.

        A "confidence" interval holds the true curve, and a "prediction" interval a new reading. That
        scatters by the fit's own rule, unless `weights` or `sigma` gives an array, a column of `new` or
        another rule. `weights=m` is for the mean of m readings. If the spread cannot be known, it warns.
        `unseen` and `back` are as in `predict`, and so is `by` for groups.
        """
        index = self._index_of(new, by, weights=weights, sigma=sigma)
        asked = Asked(kind, level, weights, sigma, by, back, unseen)
        return frame(self._interval(new, asked), self.pandas, index)

    def inverse(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        back: bool | str = False,
        extrapolate: bool = False,
    ) -> Any:
        """The input at which a curve in one input predicts each y: `y`, `x`, `lower`, `upper`, `note`.

        Where the data's range holds no such x, or several, `x` is NaN and `note` says so. The interval
        is for one new reading ("prediction"; for the mean of m, give `weights=m`) or for an exact y
        ("confidence", which is all that a quantile has). An input of dates gives dates, in UTC.

        Args:
            by: For groups, one key for all the readings or a key for each. A reading is sought on its own
                group's curve, within that group's range.
            at: Any other inputs, each at one value or level; and the columns that the weights or the left
                side read, at one value or one for each y.
            back: y is in the response's own units, and not in those of the left side's function.
            extrapolate: Where the range holds no x, follow the curve beyond it until it turns.
        """
        held = {f'at["{name}"]': at[name] for name in at} if isinstance(at, Mapping) else {}
        index = shared_index({"y": y, **self._keys_in(by), "weights": weights, "sigma": sigma, **held})
        asked = Asked(kind, level, weights, sigma, by, back, at=at, extrapolate=extrapolate)
        return frame(self._inverse(y, asked), self.pandas, index)

    def _index_of(self, new: Any, by: Any, **beside: Any) -> Any:
        design, rule = self.learnt_design, self.weight_rule
        read = *design.inputs, *self.group_columns, *(rule.columns if rule else ())
        return index_of_new(new, read, **self._keys_in(by), **beside)

    def _keys_in(self, by: Any) -> Columns:
        """The columns that `by` holds, by role."""
        if by is None:
            return {}
        if not self.group_columns:
            fact = " names groups, and this result has none. Leave it out."
            raise OptionError("bad_option", Option("by", text="by"), fact)
        from phifit.data.groups import key_columns, key_roles

        columns = key_columns(by) if self.group_columns[1:] else [by]
        return dict(zip(key_roles(len(columns)), columns, strict=True))

    def _coefficients(self) -> tuple[tuple[str, ...], Floats]:
        table = "This kind of model has no coefficients. Use predict, or save it."
        raise OptionError("no_equation", table)

    @abstractmethod
    def _row_values(self, residuals: bool) -> RowValues: ...

    @abstractmethod
    def _interval(self, new: Any, asked: Asked) -> Columns: ...

    @abstractmethod
    def _inverse(self, y: Any, asked: Asked) -> Columns: ...
