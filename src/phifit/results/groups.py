"""`Groups`: the result of `phifit.fit_groups`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from phifit.arrays import Floats
from phifit.data.alignment import index_of_new
from phifit.data.groups import spelling
from phifit.data.labels import label_of
from phifit.errors import DataError, suggestion
from phifit.inference.distributions import check_level
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.results.group_models import Stack, predict_groups
from phifit.results.summarised import Summarised
from phifit.results.tables import frame, inference_columns, plain


@dataclass(frozen=True, eq=False, repr=False)
class Groups(Summarised):
    """One fit per group. `result[key]` is that group's whole `Fit`, made again from the data.

    Attributes:
        by: The column that makes the groups.
        groups: Their keys, in order.
        names: Every coefficient that some group has.
        coef: Groups × terms; NaN where a group lacks the term, has it redundant, or failed.
        se: Likewise, or None if no group has standard errors.
        failures: Why each group that has no fit has none, by key.
        df: The degrees of freedom of each group's tests; NaN where it has none.
        statistics: The columns of `stats`.
    """

    kind: ClassVar[str] = "groups"

    by: str
    groups: tuple[Any, ...]
    names: tuple[str, ...]
    coef: Floats
    se: Floats | None
    df: Floats
    statistics: dict[str, Floats]
    failures: dict[Any, str]
    stacks: tuple[Stack, ...]
    formula: str | None
    loss: Loss
    notes: tuple[str, ...]
    pandas: bool = False
    #: Fits the group at a position. A loaded or unpickled result has none.
    refit: Callable[[int], Fit] | None = None

    @property
    def n(self) -> float:
        """The rows used in all groups."""
        return float(np.nansum(self.statistics["n"]))

    @property
    def design_state(self) -> Any:
        """One group's design. All read the same inputs."""
        return self.stacks[0].design

    def table(self, level: float = 0.95) -> Any:
        """A row per group and term: the group, then the columns of `Fit.table`."""
        return frame(self.columns(level), self.pandas)

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        """`table` as a dict of arrays."""
        check_level(level)
        terms = len(self.names)
        columns = {"term": list(self.names) * len(self.groups), "estimate": self.coef.flatten()}
        if self.se is not None:
            columns["se"] = self.se.flatten()
            if not np.isnan(self.df).all():
                columns |= inference_columns(self.coef.ravel(), self.se.ravel(), self.df.repeat(terms), level)
        return self._keyed([key for key in self.groups for _ in range(terms)], columns)

    def stats(self) -> Any:
        """A row per group: `n`, `df_resid`, `objective`, `scale` and `r2` where they apply, and `failure`."""
        failures = [self.failures.get(key, "") for key in self.groups]
        return frame(self._keyed(list(self.groups), self.statistics | {"failure": failures}), self.pandas)

    def predict(self, new: Any, by: Any = None) -> Floats:
        """Each row's prediction by its own group's fit; NaN where that failed or an input is missing.

        The groups are read from `new`, unless `by` gives their values or another column.
        """
        index_of_new(new, (*self.design_state.inputs, self.by), by=by)
        return predict_groups(self.stacks, self._labels, self.by, new, by)

    def to_dict(self) -> dict[str, Any]:
        """The fits as strict JSON values, keyed by group, as `--json` prints them."""

        def by_name(values: Floats) -> dict[str, Any]:
            rows = zip(self._labels, values.tolist(), strict=True)
            return {label: dict(zip(self.names, row, strict=True)) for label, row in rows}

        head = {"formula": self.formula, "loss": self.loss.name, "by": self.by}
        body = {
            "coef": by_name(self.coef),
            "se": None if self.se is None else by_name(self.se),
            "scale": None,
        }
        body |= {
            name: dict(zip(self._labels, values, strict=True)) for name, values in self.statistics.items()
        }
        failures = {spelling(key): reason for key, reason in self.failures.items()}
        return plain(head | body | {"failures": failures, "notes": self.notes})

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        """Draw the first few groups' fits, or every group's "coefficients"; see `phifit.plot`."""
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the models, without their rows, as JSON that `phifit.load` reads."""
        from phifit.results.saving.file import save

        save(self, path)

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        return tuple(map(spelling, self.groups))

    def _keyed(self, keys: list[Any], columns: dict[str, Any]) -> dict[str, Any]:
        return {"group" if self.by in (*columns, "(by)", "by") else self.by: keys} | columns

    def __getitem__(self, key: Any) -> Fit:
        label = label_of(np.datetime64(_in_utc(key)) if isinstance(key, datetime) else key)
        if label not in self._labels:
            raise DataError(f'There is no group "{label}". {suggestion(label, self._labels, "groups")}')
        if self.refit is None:
            raise DataError(
                "These fits were loaded or unpickled, so they no longer have their rows. Use table() and "
                "predict(), or fit the group again."
            )
        return self.refit(self._labels.index(label))

    def __iter__(self) -> Any:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"refit": None}


def _in_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo is None else moment.astimezone(UTC).replace(tzinfo=None)
