"""`FitSet`: fits by key, such as a quantile level, a group or a loss."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.design.base import Design
from phifit.errors import OptionError
from phifit.inference.ranges import Ranges
from phifit.notes import Note
from phifit.results.accessors import Accessors
from phifit.results.base import Result
from phifit.results.fit import Fit
from phifit.results.own_rows import RowValues
from phifit.results.tables import coefficient_columns, frame

Key = TypeVar("Key")
#: Gives what the checks say of a fit.
Checker = Callable[[Fit], tuple[Note, ...]]


def quick_checks(fit: Fit) -> tuple[Note, ...]:
    """Those of a fit's notes that come of the checks made unasked."""
    return fit.notes[len(fit.fit_notes) :]


class Coefficients(NamedTuple):
    """`coef` and `se` are fits × `names`. `df` is that of each fit's tests, and NaN where it has none.

    `term_df` is shaped like `coef`, where coefficients have degrees of freedom of their own.
    """

    names: tuple[str, ...]
    coef: Floats
    se: Floats | None
    df: Floats
    term_df: Floats | None = None

    @classmethod
    def of(cls, fit: Fit) -> "Coefficients":
        own = fit.errors.term_df if fit.errors else None
        se, each = (None if values is None else values[None] for values in (fit.se, own))
        return cls(fit.names, fit.coef[None], se, np.array([fit.df_test]), each)

    @classmethod
    def joined(cls, parts: Sequence[tuple[Ints, "Coefficients"]], count: int) -> "Coefficients":
        """Each part at its positions among `count` fits, under the terms of all; NaN for what it lacks."""
        widest = sorted((part.names for _, part in parts), key=len, reverse=True)
        column = {name: j for j, name in enumerate(dict.fromkeys(name for own in widest for name in own))}
        (coef, se), df = np.full((2, count, len(column)), np.nan), np.full(count, np.nan)
        each = coef.copy() if any(part.term_df is not None for _, part in parts) else None
        for positions, part in parts:
            cells = np.ix_(positions, np.array([column[name] for name in part.names], int))
            coef[cells], se[cells], df[positions] = part.coef, np.nan if part.se is None else part.se, part.df
            if each is not None:
                each[cells] = part.df[:, None] if part.term_df is None else part.term_df
        return cls(tuple(column), coef, None if np.isnan(se).all() else se, df, each)


class FitSet(Result, Generic[Key]):
    """Fits by key. `result[key]` is the `Fit` of one, and `dict(result)` holds all.

    A subclass gives the keys and their fits. One that keeps only arrays gives `coefficients` too.
    """

    @property
    @abstractmethod
    def key_name(self) -> str:
        """What a table calls the column of keys."""

    @abstractmethod
    def keys(self) -> Sequence[Key]:
        """The keys, in the order of the rows of `coef`."""

    @abstractmethod
    def __getitem__(self, key: Key) -> Fit: ...

    @abstractmethod
    def check(self) -> tuple[Note, ...]:
        """What the checks of the columns and rows have to say, however long a pass over the data takes."""

    def values(self) -> Sequence[Fit]:
        """The fit of each key."""
        return [self[key] for key in self.keys()]

    @cached_property
    def coefficients(self) -> Coefficients:
        parts = [(np.array([at]), Coefficients.of(fit)) for at, fit in enumerate(self.values())]
        return Coefficients.joined(parts, len(self))

    @property
    def names(self) -> tuple[str, ...]:
        """Every coefficient that some fit has."""
        return self.coefficients.names

    @property
    def coef(self) -> Floats:
        """Keys × terms, in the user's units; NaN where a fit lacks the term, has it redundant, or failed."""
        return self.coefficients.coef

    @property
    def se(self) -> Floats | None:
        """The standard errors, shaped like `coef`. None if no fit has any."""
        return self.coefficients.se

    @property
    def n(self) -> float:
        """The rows used, each as often as `counts` says."""
        return self.values()[0].n

    @property
    def learnt_design(self) -> Design:
        return self.values()[0].learnt_design

    @property
    def ranges(self) -> Ranges:
        return self.values()[0].ranges

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        names, coef, se, df, each = self.coefficients
        df = df.repeat(len(names)) if each is None else each.ravel()
        return self._keyed(coefficient_columns(names, coef, se, df, level), len(names))

    def stats(self) -> Any:
        """A row per key, with what `Fit.stats` gives; NaN where a statistic has no meaning."""
        each = [fit.stats() for fit in self.values()]
        names = dict.fromkeys(name for one in each for name in one)
        columns = {name: np.array([one.get(name, np.nan) for one in each], float) for name in names}
        return frame(self._keyed(columns), self.pandas)

    def equation(self, style: str = "text", *, rounded: bool = False) -> str | dict[str, str]:
        """Each fit's function, by key; see `Fit.equation`."""
        return {str(key): self[key].equation(style, rounded=rounded) for key in self._fitted_keys()}

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> dict[str, Any]:
        return self._stacked(lambda fit: fit.slope_columns(name, at, level))

    def _estimates(self, quantities: Mapping[str, str], level: float) -> dict[str, Any]:
        """NaN where a fit lacks a coefficient. What every fit lacks is refused."""
        refusals: dict[str, OptionError | None] = {}

        def table(fit: Fit) -> dict[str, Any]:
            columns: dict[str, Any] = defaultdict(lambda: np.full(len(quantities), np.nan))
            for k, (term, text) in enumerate(quantities.items()):
                try:
                    row, refusals[term] = fit.estimate_columns(level=level, quantity=text), None
                except OptionError as error:
                    if error.code != "unknown_coefficient":
                        raise
                    refusals.setdefault(term, error)
                    continue
                for name in list(row)[1:]:
                    columns[name][k] = row[name][0]
            return {"term": list(quantities)} | columns

        stacked = self._stacked(table)
        if refusal := next(filter(None, refusals.values()), None):
            raise refusal
        return stacked

    def _stacked(self, table: Callable[[Fit], dict[str, Any]]) -> dict[str, Any]:
        """NaN for a fit that failed, or lacks an input that some other has."""
        parts: dict[Key, dict[str, Any]] = {}
        refusal = OptionError("no_fits", "None of the fits succeeded.")
        for key in self._fitted_keys():
            try:
                parts[key] = table(self[key])
            except OptionError as error:
                if error.code != "unknown_input":
                    raise
                refusal = error
        if not parts:
            raise refusal
        widest = max(parts.values(), key=len)
        empty = {name: np.full(len(widest["term"]), np.nan) for name in widest} | {"term": widest["term"]}
        each = [parts.get(key, empty) for key in self.keys()]
        columns = {
            name: np.concatenate([one.get(name, np.full(len(one["term"]), np.nan)) for one in each])
            for name in widest
        }
        return self._keyed(columns, [len(one["term"]) for one in each])

    def gathered(self, table: Callable[[Fit], dict[str, list[Any]]]) -> dict[str, Any]:
        """The rows of each fit's `table`, under its key. A fit that failed has none."""
        parts = {key: table(self[key]) for key in self._fitted_keys()}
        sizes = {key: len(next(iter(part.values()))) for key, part in parts.items()}
        names = dict.fromkeys(name for part in parts.values() for name in part)
        columns = {x: [v for key in parts for v in parts[key].get(x, [None] * sizes[key])] for x in names}
        return self._keyed(columns, [sizes.get(key, 0) for key in self.keys()])

    def predict(self, new: Any, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """Rows × keys; see `Result.predict`."""
        return np.column_stack([fit.predict(new, unseen=unseen, back=back) for fit in self.values()])

    def _coefficients(self) -> tuple[tuple[str, ...], Floats]:
        return self.names, self.coef

    def _row_values(self, residuals: bool) -> RowValues:
        each = [fit._row_values(residuals) for fit in self.values()]
        if len({len(one.values) for one in each}) > 1:
            advice = "These fits are to different data, so they share no rows. Ask one of them: result[key]."
            raise OptionError("unlike_fits", advice)
        return RowValues(each[0].source, np.column_stack([one.values for one in each]))

    def _of_each(self, columns: Callable[[Accessors], dict[str, Any]]) -> dict[str, Any]:
        return {
            name if name == "y" else f"{name}_{output}": values
            for output, fit in zip(self.outputs, self.values(), strict=True)
            for name, values in columns(fit).items()
        }

    def _fitted_keys(self) -> Sequence[Key]:
        return self.keys()

    def _keyed(self, columns: dict[str, Any], repeats: int | list[int] = 1) -> dict[str, Any]:
        name = "group" if self.key_name in columns else self.key_name
        keys = self.keys()
        return {name: [keys[at] for at in np.arange(len(keys)).repeat(repeats).tolist()]} | columns

    def __iter__(self) -> Iterator[Key | Fit]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())
