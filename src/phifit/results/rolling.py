"""`Rolling`: a fit for each row's window, kept as arrays and fitted again one at a time on demand."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.days import as_dates, date_text
from phifit.data.source import Chunk, ColumnType, Source
from phifit.design.base import Design
from phifit.display.displayable import Details
from phifit.display.formatting import counted
from phifit.display.plots.space import Input
from phifit.display.summary import grids
from phifit.display.text.outline import ListedColumn, Outline
from phifit.display.text.tables import listing
from phifit.errors import DataError
from phifit.inference.distributions import check_level
from phifit.inference.ranges import Ranges
from phifit.notes import Note
from phifit.results.accessors import Asked, Columns
from phifit.results.fit import Fit
from phifit.results.fit.listed import loaded_fit
from phifit.results.fit_set import Question
from phifit.results.groups.result import SHOWN_GROUPS, SHOWN_TERMS, Groups
from phifit.results.groups.rows import checksum
from phifit.results.own_rows import RowValues
from phifit.results.stored_set import StoredSet
from phifit.results.tables import frame, plain
from phifit.results.weights import weight_setting, weight_values
from phifit.warning import unwarned

if TYPE_CHECKING:
    from phifit.display.plots.plot_data import PlotData

#: The last windows that a summary lists, and those of a group that a picture draws.
SHOWN_WINDOWS, DRAWN_WINDOWS = 5, 4_000
#: Setting up a fit takes as long as this many rows; and so many rows in all take hours.
SETUP_ROWS, MOST_ROWS = 5_000, 2e10


def check_effort(sizes: Ints | Floats) -> None:
    """Refuse more separate fits, of these sizes, than could be waited for."""
    if sizes.sum() + SETUP_ROWS * sizes.size > MOST_ROWS:
        fact = f"That is {sizes.size:,} separate fits of {sizes.mean():,.0f} rows, which would take hours."
        raise DataError("too_large", f"{fact} Use fewer rows, a shorter window, or plain least squares.")


class RollingTraining(NamedTuple):
    """`rows` may be views of the data, and had the checksum `digest`.

    `values` has each row's "residuals", and its "observed" left side where each window learns its own.
    """

    source: Source
    rows: Chunk
    digest: int
    values: Mapping[str, Floats]
    refit: Callable[[int], Fit]
    latest: Callable[[], Fit | Groups]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rolling(StoredSet[int]):
    """A fit for each row of the input, in its order. `result[row]` is the whole `Fit` of that row's window.

    `fitted` and `residuals` give each row by its own window. New rows are read by `latest`.

    Attributes:
        window: Its length, in words.
        complete: The rows that windows could use.
        times: Each row's value of the column `time`, with dates as days since 1970.
        members: Each row's position in `groups`, which are the keys of `by` as text.
    """

    kind, key_name = "rolling", "row"

    window: str
    complete: float
    time: str | None = None
    time_type: ColumnType | None = None
    times: Floats | None = None
    by: str | None = None
    groups: tuple[str, ...] = ()
    members: Floats | None = None
    #: `latest`, once the rows are gone.
    kept: Fit | Groups | None = None
    training: RollingTraining | None = None

    @cached_property
    def latest(self) -> Fit | Groups:
        """The fit of the last window, or of each group's. `predict`, `interval` and `inverse` are its."""
        with unwarned():
            return self._data().latest() if self.kept is None else self.kept

    @property
    def n(self) -> float:
        return self.complete

    @property
    def learnt_design(self) -> Design:
        return self.latest.learnt_design

    @property
    def input_types(self) -> Mapping[str, ColumnType]:
        return self.latest.input_types

    @property
    def ranges(self) -> Ranges:
        return self.latest.ranges

    @property
    def group_columns(self) -> tuple[str, ...]:
        return self.latest.group_columns

    def keys(self) -> range:
        return range(len(self.coef))

    def __getitem__(self, row: object) -> Fit:
        if not isinstance(row, Integral) or not -len(self) <= int(row) < len(self):
            raise DataError(
                "unknown_key", f"There is no row {row!r}. Give a position from 0 to {len(self) - 1}."
            )
        if np.isnan(self.statistics["n"][int(row)]):
            fact = (
                f"Row {row} has no fit: it is in no window, or its own is too short or could not be fitted."
            )
            raise DataError("no_fit", f"{fact} See stats() for the rows that have one.")
        return self._data().refit(int(row) % len(self))

    def check(self) -> tuple[Note, ...]:
        """What the checks say of `latest`."""
        return self.latest.check()

    def stats(self) -> Any:
        """A row per row of the input: its window's `n`, `df_resid`, `objective`, `scale` and `r2`."""
        index = self.training and self.training.source.index
        return frame(
            self._keyed(self.statistics), self.pandas, None if index is None else index[np.arange(len(self))]
        )

    def predict(self, new: Any, *given: Any, **options: Any) -> Floats:
        """By the `latest` window."""
        return self.latest.predict(new, *given, **options)

    def equation(self, style: str = "text", *, rounded: bool = False) -> str | dict[str, str]:
        """That of the `latest` window."""
        return self.latest.equation(style, rounded=rounded)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values, as `--json` prints them: a list over the rows for each term and statistic."""
        head = {"formula": self.formula, "loss": self.loss.name, "window": self.window, "time": self.time}
        keys = self._labels(np.arange(len(self)), text=True)
        body = {"by": self.by, "keys": keys, **self._by_term(), "scale": None} | self.statistics
        return plain(head | weight_values(self.weight_rule) | body | {"notes": self.notes})

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> Columns:
        """From what is stored, where the slope is a coefficient that no redundant term may have added to."""
        from phifit.results.derived import as_coefficient

        check_level(level)
        partial = np.asarray(np.isnan(self.coef).any(axis=1))
        found = as_coefficient(name, at, self.learnt_design)
        if found is None or (self.training and partial[self._in_order].any()):
            return super().slope_columns(name, at, level)
        (name, count), table = found, self.stored.columns(level)
        own = slice(self.names.index(name), None, len(self.names))
        shown = [key for key in ("estimate", "se", "lower", "upper") if key in table]
        columns = {key: np.where(partial, np.nan, table[key][own]).repeat(count) for key in shown}
        return self._keyed({"term": [name] * (len(self) * count)} | columns, count)

    def outline(self, limit: int) -> Outline:
        """How far each coefficient ranges, and the last few windows."""
        rows, shown = self._in_order, self.coef[self._in_order, :limit]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A term may be all NaN.
            spread = np.nanquantile(shown, [0, 0.5, 1], axis=0, method="nearest")
        spread = np.pad(spread, [(0, 0), (0, len(self.names) - shown.shape[1])])
        columns = {"term": self.names} | dict(zip(("least", "median", "greatest"), spread, strict=True))
        last, terms = rows[-SHOWN_WINDOWS:], dict(enumerate(self.names[:SHOWN_TERMS]))
        keys = [
            ListedColumn(name, list(map(str, x)), text=True) for name, x in self._labels(last, True).items()
        ]
        cut = " in the last windows" + f", of the first {SHOWN_TERMS} terms" * (len(terms) < len(self.names))
        tables = grids(self.coef[last], None if self.se is None else self.se[last], terms, limit, cut)
        kind = "expanding window" if self.window == "expanding" else "window"
        length = f" of {self.window}" * (kind == "window") + f" along {self.time}" * bool(self.time)
        setting = [counted(self.n, "row"), counted(rows.size, kind) + length]
        setting += [f"{counted(len(self.groups), 'group')} by {self.by}"] * bool(self.by)
        listings = [
            listing(columns, limit, "Over all windows", 4),
            *(table.headed(*keys) for table in tables),
        ]
        setting += weight_setting(self.weight_rule)
        return Outline(self.loss.title, self.formula or "", setting, listings, [], self.notes)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        return replace(self.latest.plot_data(outliers), remark="the last window")

    def details(self) -> Details:
        key = Input(self.time or "row", self.time_type.kind if self.time_type else "number")
        length = "expanding windows" if self.window == "expanding" else f"windows of {self.window}"
        more = f", for the first {SHOWN_GROUPS} of {len(self.groups):,} groups" * (
            len(self.groups) > SHOWN_GROUPS
        )
        more += f" ({DRAWN_WINDOWS:,} drawn)" * (len(self) > DRAWN_WINDOWS * max(len(self.groups), 1))
        return Details((self.loss.label, self.window, ""), by_key=(key, self._drawn), windows=length + more)

    def detached(self) -> Self:
        return replace(self, kept=self.latest.detached(), training=None)

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require

        read = Groups.from_record if isinstance(record, dict) and record.get("by") else loaded_fit
        result = codec.restored(cls, record, kept=lambda value: read(value))
        require(result.kept is not None, "the windows have no model")
        result._check_loaded(result.stored.df.size, times=result.times, members=result.members)
        require(
            result.members is None or not (result.members >= len(result.groups)).any(), "a group is missing"
        )
        return result

    def _data(self) -> RollingTraining:
        if checksum((data := super()._data()).rows) != data.digest:
            raise DataError("data_changed", "The data has changed since its windows were fitted. Fit again.")
        return data

    def _interval(self, new: Any, asked: Asked) -> Columns:
        return self.latest._interval(new, asked)

    def _inverse(self, y: Any, asked: Asked) -> Columns:
        return self.latest._inverse(y, asked)

    def _row_values(self, residuals: bool) -> RowValues:
        source, rows, _, values, *_ = self._data()
        missed, observed = values["residuals"], values.get("observed")
        if residuals:
            return RowValues(source, missed.copy())
        if observed is None:
            observed, used = missed * np.nan, rows.take(np.flatnonzero(~np.isnan(missed[rows.positions()])))
            observed[used.positions()] = self.learnt_design.response(used)
        return RowValues(source, observed - missed)

    def _answers(self, fit_of: Callable[[int], Fit], questions: Sequence[Question]) -> Columns:
        """No covariances are kept, so what reads several coefficients fits each window again."""
        if self.training is None:
            raise DataError(
                "no_rows",
                "These windows were loaded or unpickled, so they have each coefficient's error but neither "
                "their covariances nor the rows. That gives an estimate of one coefficient, and the slope in "
                "an input that is a term by itself and in no other. Fit them again for this.",
            )
        check_effort(self.statistics["n"][self._in_order])
        with unwarned():
            return super()._answers(fit_of, questions)

    def _fitted_keys(self) -> list[int]:
        return self._in_order.tolist()

    @cached_property
    def _in_order(self) -> Ints:
        """The rows that have a fit, by time."""
        rows = np.flatnonzero(~np.isnan(self.statistics["n"]))
        return rows if self.times is None else rows[np.argsort(self.times[rows], kind="stable")]

    def _keyed(self, columns: dict[str, Any], repeats: int | list[int] = 1) -> dict[str, Any]:
        labels = self._labels(np.arange(len(self)).repeat(repeats))
        return {name + "_" * (name in columns): values for name, values in labels.items()} | columns

    def _labels(self, rows: Ints, text: bool = False) -> dict[str, Any]:
        """The position, the group and the time of these rows. Dates are in UTC."""
        labels: dict[str, Any] = {"row": rows}
        if self.by and self.members is not None:
            members = np.nan_to_num(self.members[rows], nan=-1).astype(int)
            labels[self.by + "_" * (self.by == "row")] = np.array([*self.groups, None])[members].tolist()
        if self.time and self.time_type and self.times is not None:
            times: Any = self.times[rows]
            if self.time_type.kind == "date" and text:
                times = [date_text(x) if x == x else None for x in times.tolist()]
            elif self.time_type.kind == "date":
                times = as_dates(times).astype("M8[us]" if (self.times % 1 > 0).any() else "M8[D]")
            labels[self.time + "_" * (self.time in labels)] = times
        return labels

    def _drawn(self, level: float) -> dict[str, Any]:
        """`columns` by time for evenly spaced windows of the first groups, with the gaps between them."""
        times = np.arange(len(self)) if self.times is None else self.times
        members, each = np.zeros(len(self)) if self.members is None else self.members, []
        for group in np.unique(members[self._in_order])[:SHOWN_GROUPS]:
            rows = np.flatnonzero((members == group) & ~np.isnan(times))
            rows = rows[np.argsort(times[rows], kind="stable")]
            each.append(rows[np.unique(np.linspace(0, rows.size - 1, DRAWN_WINDOWS).astype(int))])
        table, width = self.stored.columns(level, rows := np.concatenate(each)), len(self.names)
        labels = np.array(self.groups or [""])[members[rows].astype(int)]
        return {"time": times[rows].repeat(width), "group": labels.repeat(width)} | table
