"""`Quantiles`: the result of `phifit.fit_quantiles`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.errors import OptionError
from phifit.inference.ranges import Ranges
from phifit.models.linear import LinearModel
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.results.fit import Fit, Training
from phifit.results.notes import AFTER_SELECTION
from phifit.results.summarised import Summarised
from phifit.results.tables import frame, plain
from phifit.rows.block import Block
from phifit.rows.rows import Rows

#: Neighbouring levels that are compared at once, and levels that a note names.
PAIRS_AT_ONCE, NAMED_LEVELS = 16, 6
#: Fits that meet at a row differ there by rounding, relative to the terms of the prediction.
TOUCHING = 1e-11


@dataclass(frozen=True, eq=False, repr=False)
class Quantiles(Summarised):
    """Fits at several levels, in ascending order. `result[0.9]` is the `Fit` of one.

    Attributes:
        fits: A `Fit` for each level. Its own predictions are never rearranged.
        rearrange: Whether `predict` sorts each row, so that the quantiles never cross.
        fit_notes: The notes that belong to no single level.

    Examples:
        >>> import phifit
        >>> fan = phifit.fit_quantiles("y ~ 1", {"y": [1, 2, 3, 4, 5]}, [0.1, 0.5, 0.9], se=None)
        >>> fan.coef.ravel(), fan[0.5].objective
        (array([1., 3., 5.]), 3.0)
    """

    kind: ClassVar[str] = "quantiles"

    fits: tuple[Fit, ...]
    rearrange: bool = True
    fit_notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        problems: Sequence[Problem],
        estimates: Sequence[Estimate],
        errors: Sequence[Covariance | None],
        formula: str | None,
        selection: Any,
        rearrange: bool,
    ) -> "Quantiles":
        """The result of problems that differ in their level alone. What they share is warned of once."""
        rows = problems[0].rows
        first = Fit.of(problems[0], replace(estimates[0], notes=()), None, formula, selection)
        shared = first.fit_notes + (selection.notes if selection else ())
        fits = []
        for problem, estimate, error in zip(problems, estimates, errors, strict=True):
            notes = shared + estimate.notes + (error.notes if error else ())
            notes += AFTER_SELECTION if selection and error and error.root is not None else ()
            model = LinearModel.solved(problem, estimate)
            fit = replace(
                first, model=model, loss=problem.loss, objective=estimate.objective, errors=error,
                solution=estimate.solution, fit_notes=notes, training=Training(problem, estimate),
            )  # fmt: skip
            fits.append(fit)
        result = cls(tuple(fits), rearrange)
        return replace(result, fit_notes=_crossing_notes(rows, result.model.working, rearrange))

    @cached_property
    def levels(self) -> Floats:
        """The levels, in ascending order."""
        return np.array([fit.loss.tau for fit in self.fits])  # type: ignore[attr-defined]

    @cached_property
    def model(self) -> LinearModel:
        """All levels' coefficients as one model, without the rearrangement."""
        working, coef = (
            np.array([getattr(fit.model, name) for fit in self.fits]) for name in ("working", "coef")
        )
        return replace(self.fits[0].model, working=working, coef=coef)

    @property
    def coef(self) -> Floats:
        """The coefficients in the user's units, as levels × terms."""
        return self.model.coef

    @property
    def se(self) -> Floats | None:
        """The standard errors, shaped like `coef` and NaN at a level that has none; None after `se=None`."""
        if self.fits[0].errors is None:
            return None
        return np.array(
            [np.full(len(self.names), np.nan) if (se := fit.se) is None else se for fit in self.fits]
        )

    @property
    def objective(self) -> Floats:
        """The check loss at each level."""
        return np.array([fit.objective for fit in self.fits])

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self.fits[0].names

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were left out as redundant."""
        return self.fits[0].aliased

    @property
    def n(self) -> float:
        """The rows used, each as often as `counts` says."""
        return self.fits[0].n

    @property
    def formula(self) -> str | None:
        """The formula, or None for arrays."""
        return self.fits[0].formula

    @property
    def pandas(self) -> bool:
        """Whether tables come as pandas."""
        return self.fits[0].pandas

    @property
    def training(self) -> Training | None:
        """The way back to the data, which a loaded or unpickled result lacks."""
        return self.fits[0].training

    @property
    def ranges(self) -> Ranges:
        """The least and the greatest value of each numeric input."""
        return self.fits[0].ranges

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know. A note that holds at some levels only says at which."""
        notes = []
        for note, count in Counter(note for fit in self.fits for note in fit.fit_notes).items():
            levels = [
                f"{tau:g}" for tau, fit in zip(self.levels, self.fits, strict=True) if note in fit.fit_notes
            ]
            rest = f" and {count - NAMED_LEVELS} more" if count > NAMED_LEVELS else ""
            at = f"At {', '.join(levels[:NAMED_LEVELS])}{rest}: {note[0].lower()}{note[1:]}"
            notes.append(note if count == len(self.fits) else at)
        return (*notes, *self.fit_notes)

    def __getitem__(self, level: float) -> Fit:
        for tau, fit in zip(self.levels, self.fits, strict=True):
            if isinstance(level, float | np.floating) and abs(tau - level) <= 1e-12 * tau:
                return fit
        known = ", ".join(f"{tau:g}" for tau in self.levels)
        raise OptionError(f"The level {level!r} was not fitted. The levels are {known}.")

    def __iter__(self) -> Any:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    def predict(self, new: Any) -> Floats:
        """Rows × levels; NaN where an input is missing."""
        return self._arranged(self.model.predict(new))

    def predict_chunk(self, chunk: Chunk) -> Floats:
        """As `predict`, for one chunk of a source."""
        return self._arranged(self.model.predict_chunk(chunk))

    def _arranged(self, values: Floats) -> Floats:
        if self.rearrange:
            values.sort(axis=1)
        return values

    def table(self, confidence: float = 0.95) -> Any:
        """A row per level and coefficient: `level`, and the columns of `Fit.table`."""
        return frame(self.columns(confidence), self.pandas)

    def columns(self, confidence: float = 0.95) -> dict[str, Any]:
        """`table` as a dict of arrays."""
        each, blank = [fit.columns(confidence) for fit in self.fits], np.full(len(self.names), np.nan)
        columns = {"level": self.levels.repeat(len(self.names)), "term": list(self.names) * len(each)}
        for name in max(each, key=len):
            if name != "term":
                columns[name] = np.concatenate([one.get(name, blank) for one in each])
        return columns

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        """Draw the fan chart, or with "coefficients" each against the level; see `phifit.plot`."""
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    def equation(self, style: str = "text") -> str:
        """Each level's function, not rearranged, as "text", "latex", "excel", "python" or "sql"."""
        from phifit.display.equations.write import equation

        response = self.model.basis.design.response_name
        return equation(self.model, style, [f"{response} (q{tau:g})" for tau in self.levels])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without its rows, as JSON that `phifit.load` reads."""
        from phifit.results.saving.file import save

        save(self, path)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values. `coef` and `se` give, by name, a list with a value per level."""
        coef, se = (
            None if v is None else dict(zip(self.names, v.T, strict=True)) for v in (self.coef, self.se)
        )
        head = {
            "formula": self.formula,
            "levels": self.levels,
            "coef": coef,
            "se": se,
            "aliased": self.aliased,
        }
        unique = [fit.solution.unique for fit in self.fits]
        body = {"objective": self.objective, "scale": None, "n": self.n, "unique": unique}
        return plain(head | body | {"rearrange": self.rearrange, "notes": self.notes})


def _crossing_notes(rows: Rows, working: Floats, rearrange: bool) -> tuple[str, ...]:
    if len(working) == 1:
        return ()
    sizes = np.abs(working).sum(axis=1)
    touching = TOUCHING * np.maximum(sizes[1:], sizes[:-1])
    crossed = rows.sweep(partial(_crossed, np.diff(working, axis=0), touching))
    if crossed == 0:
        return ()
    remedy = (
        "Predictions are sorted, so they do not." if rearrange else "rearrange=True sorts the predictions."
    )
    return (f"The fitted quantiles cross at {crossed:,} of the {rows.totals.size:,} rows. {remedy}",)


def _crossed(rises: Floats, touching: Floats, block: Block) -> int:
    """The number of rows at which some level's fit lies below that of the level before."""
    crossed = np.zeros(block.size, bool)
    for first in range(0, len(rises), PAIRS_AT_ONCE):
        some = slice(first, first + PAIRS_AT_ONCE)
        crossed |= (block.product(rises[some].T) < -touching[some]).any(axis=1)
    return int(np.count_nonzero(crossed))
