"""`StoredSet`: so many fits that only arrays are kept, and each is made again from the data on demand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from phifit.arrays import Floats
from phifit.design.base import Design
from phifit.errors import DataError
from phifit.objective.problem import Loss
from phifit.results.accessors import Columns
from phifit.results.fit_set import Coefficients, FitSet, Key


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredSet(FitSet[Key]):
    """`statistics` holds the columns of `stats`. A loaded or unpickled result has no `training`."""

    loss: Loss
    stored: Coefficients
    statistics: dict[str, Floats]
    training: Any = None

    @cached_property
    def coefficients(self) -> Coefficients:
        return self.stored

    def _data(self) -> Any:
        if self.training is None:
            raise DataError(
                "no_rows",
                "These fits were loaded or unpickled, so they no longer have their rows. Fit them again for "
                "this; their table, predictions, intervals, inverses and equations need no rows.",
            )
        return self.training

    def _covariances(self) -> tuple[Design, Callable[[tuple[str, ...]], Floats] | None]:
        """The design with the most coefficients; and the `roots` of `stored_estimates`, if any are kept."""
        return self.learnt_design, None

    def _estimates(self, quantities: Mapping[str, str], level: float) -> Columns:
        """From what is stored, but for an equation whose rows are at hand: its own fit has profile limits."""
        from phifit.results.derived import stored_estimates

        design, roots = self._covariances()
        quick = design.linear or self.training is None
        if quick and (table := stored_estimates(quantities, level, design, self.stored, roots)):
            return self._keyed(table, len(quantities))
        return super()._estimates(quantities, level)

    def _check_loaded(self, count: int, **columns: Floats | None) -> None:
        """Refuse a file in which the arrays, with these further ones, are not those of `count` fits."""
        from phifit.results.saving.schema import require, require_shape

        require("n" in self.statistics, "the fits' stats have no n")
        for name, values in (self.statistics | columns | {"df": self.stored.df}).items():
            require_shape(values, name, count)
        for name, table in ("coef", self.coef), ("se", self.se), ("term_df", self.stored.term_df):
            require_shape(table, name, count, len(self.names))
