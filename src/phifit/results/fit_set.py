"""`FitSet`: fits by key, such as a quantile level, a group or a loss."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.design.base import Design
from phifit.errors import OptionError
from phifit.inference.ranges import Ranges
from phifit.notes import Note
from phifit.results.accessors import Asked, Columns
from phifit.results.base import Result
from phifit.results.fit import Fit
from phifit.results.own_rows import RowValues
from phifit.results.tables import coefficient_columns, frame
from phifit.warning import unwarned

Key = TypeVar("Key")
Question = Callable[[Fit], Columns]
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

    def columns(self, level: float, fits: Ints | slice = slice(None)) -> Columns:
        """A row for each of these fits and each term."""
        names, coef, se, df, each = self
        df = df[fits].repeat(len(names)) if each is None else each[fits].ravel()
        return coefficient_columns(names, coef[fits], None if se is None else se[fits], df, level)


class FitSet(Result, Generic[Key]):
    """Fits by key. `result[key]` is the `Fit` of one, and `dict(result)` holds all.

    A subclass gives the keys and their fits. By default each fit answers for every new row.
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
        return self._keyed(self.coefficients.columns(level), len(self.names))

    def stats(self) -> Any:
        """A row per key, with what `Fit.stats` gives; NaN where a statistic has no meaning."""
        rows = [[{name: np.array([x], float) for name, x in fit.stats().items()}] for fit in self.values()]
        return frame(self._stacked(rows), self.pandas)

    def equation(self, style: str = "text", *, rounded: bool = False) -> str | dict[str, str]:
        """Each fit's function, by key; see `Fit.equation`."""
        return {str(key): self._model_of(key).equation(style, rounded=rounded) for key in self._fitted_keys()}

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> Columns:
        return self._answers(self._model_of, [lambda fit: fit.slope_columns(name, at, level)])

    def _estimates(self, quantities: Mapping[str, str], level: float) -> Columns:
        def row(term: str, fit: Fit) -> Columns:
            return fit.estimate_columns(level=level, quantity=quantities[term]) | {"term": [term]}

        return self._answers(self.__getitem__, [partial(row, term) for term in quantities])

    def _answers(self, fit_of: Callable[[Key], Fit], questions: Sequence[Question]) -> Columns:
        """NaN for a fit that failed, or lacks an input or a coefficient. What every fit lacks is refused."""
        answers: list[dict[Key, Columns]] = [{} for _ in questions]
        refusals: dict[int, OptionError] = {}
        for key in self._fitted_keys():
            with unwarned():  # the set has said the same, and of which key
                fit = fit_of(key)
            for k, question in enumerate(questions):
                try:
                    answers[k][key] = question(fit)
                except OptionError as error:
                    if error.code not in ("unknown_input", "unknown_coefficient", "one_level"):
                        raise
                    refusals[k] = error
        if not all(answers):
            raise refusals.get(answers.index({}), OptionError("no_fits", "None of the fits succeeded."))
        pairs = [(own, {"term": max(own.values(), key=len)["term"]}) for own in answers]
        return self._stacked([[own.get(key, blank) for own, blank in pairs] for key in self.keys()])

    def gathered(self, table: Question) -> Columns:
        """The rows of each fit's `table`, under its key. A fit that failed has none."""
        parts = {key: [table(self._model_of(key))] for key in self._fitted_keys()}
        return self._stacked([parts.get(key, []) for key in self.keys()])

    def _stacked(self, tables: Sequence[Sequence[Columns]]) -> Columns:
        """The tables of each key under each other, with NaN in the columns that one lacks."""
        every = list(chain(*tables))
        # An empty list has no type, and would make floats of the others.
        every = list(filter(_height, every)) or every
        columns = {
            name: np.concatenate([x[name] if name in x else np.full(_height(x), np.nan) for x in every])
            for name in dict.fromkeys(chain(*every))
        }
        return self._keyed(columns, [sum(map(_height, own)) for own in tables])

    def band(self, kind: str = "confidence", level: float = 0.95) -> NoReturn:
        """Only a single fit has one."""
        advice = f"A band is that of a single fit, but this is a {self.kind} model. Use interval."
        raise OptionError("not_a_single_fit", advice, kind=self.kind)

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

    def _interval(self, new: Any, asked: Asked) -> Columns:
        return _side_by_side(self.outputs, [fit._interval(new, asked) for fit in self.values()])

    def _inverse(self, y: Any, asked: Asked) -> Columns:
        return _side_by_side(self.outputs, [fit._inverse(y, asked) for fit in self.values()])

    def _model_of(self, key: Key) -> Fit:
        """A fit that need not have its rows, or say how it was solved."""
        return self[key]

    def _by_term(self) -> dict[str, Columns | None]:
        """`coef` and `se` for `to_dict`: by term, a value for each key."""
        tables = {"coef": self.coef, "se": self.se}
        return {k: None if x is None else dict(zip(self.names, x.T, strict=True)) for k, x in tables.items()}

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


def _height(table: Columns) -> int:
    return len(next(iter(table.values())))


def _side_by_side(outputs: Sequence[str], tables: Sequence[Columns]) -> Columns:
    """Each output's name ends those of its columns. The readings, `y`, are the same for all."""
    return {
        name if name == "y" else f"{name}_{output}": values
        for output, table in zip(outputs, tables, strict=True)
        for name, values in table.items()
    }
