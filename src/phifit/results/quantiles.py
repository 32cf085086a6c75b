"""`Quantiles`: fits by level, whose predictions are rearranged so that they never cross."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phifit.arrays import Floats
from phifit.display.displayable import Details
from phifit.display.formatting import counted
from phifit.display.plots.plot_data import PlotData, titled
from phifit.display.plots.space import Input
from phifit.display.summary import grids
from phifit.display.text.folding import folded_remark, unlisted
from phifit.display.text.outline import ListedColumn, Outline
from phifit.display.text.tables import edf_listings
from phifit.errors import OptionError
from phifit.losses.quantile import Quantile
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.results.fit import Fit
from phifit.results.fit.display import drawn as drawn_fit
from phifit.results.fit_set import Checker, FitSet, quick_checks
from phifit.results.new_rows import opened, undone
from phifit.results.notes import keyed_notes, positions_by_note
from phifit.results.own_rows import RowValues
from phifit.results.tables import plain
from phifit.results.weights import weight_setting, weight_values
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.smooths.record import smooth_columns
from phifit.warning import warn

if TYPE_CHECKING:
    from phifit.inference.hypotheses import Test

#: Neighbouring levels that are compared at once, levels that a note names, and levels that a summary shows.
PAIRS_AT_ONCE, NAMED_LEVELS, SHOWN_LEVELS = 16, 6, 5
#: Fits that meet at a row differ there by rounding, relative to the terms of the prediction.
TOUCHING = 1e-11


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantiles(FitSet[float]):
    """Fits at ascending levels. `result[0.9]` is the `Fit` of one, and iterating gives each.

    Attributes:
        fits: A `Fit` for each level. Its own predictions are never rearranged.
        rearrange: Whether `predict` sorts each row, so that the quantiles never cross.

    Examples:
        >>> import phifit
        >>> fan = phifit.fit_quantiles("y ~ 1", {"y": [1, 2, 3, 4, 5]}, [0.1, 0.5, 0.9], se=None)
        >>> fan.coef.ravel(), fan[0.5].objective
        (array([1., 3., 5.]), 3.0)
    """

    kind, key_name = "quantiles", "level"

    fits: tuple[Fit, ...]
    rearrange: bool

    @classmethod
    def of(cls, fits: Sequence[Fit], rearrange: bool) -> Self:
        """Fits to the same rows that differ in their level alone."""
        first, model = fits[0], _joined(fits)
        notes = _crossing_notes(first.data().problem.rows, model, rearrange)
        return cls(
            formula=first.formula,
            weight_rule=first.weight_rule,
            pandas=first.pandas,
            fit_notes=notes,
            fits=tuple(fits),
            rearrange=rearrange,
        )

    @cached_property
    def levels(self) -> Floats:
        """The levels, in ascending order."""
        return np.array(self.keys())

    @cached_property
    def model(self) -> LinearModel:
        """All levels' coefficients as one model, without the rearrangement."""
        return _joined(self.fits)

    @property
    def se(self) -> Floats | None:
        """The standard errors, shaped like `coef` and NaN at a level that has none; None after `se=None`."""
        se = self.coefficients.se
        return np.full_like(self.coef, np.nan) if se is None and self.fits[0].errors else se

    @property
    def objective(self) -> Floats:
        """The check loss at each level."""
        return np.array([fit.objective for fit in self.fits])

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were left out as redundant."""
        return self.fits[0].aliased

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(fit.loss.name for fit in self.fits)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the user should know. A note that holds at some levels only says at which."""

        def naming(some: Sequence[int]) -> str:
            rest = f" and {len(some) - NAMED_LEVELS} more" if len(some) > NAMED_LEVELS else ""
            return f"At {', '.join(f'{self.levels[at]:g}' for at in some[:NAMED_LEVELS])}{rest}"

        about = positions_by_note(fit.fit_notes for fit in self.fits)
        return keyed_notes(about, len(self), naming) + self.fit_notes + self._checked(quick_checks)

    def check(self) -> tuple[Note, ...]:
        return self._checked(Fit.check)

    def _checked(self, checker: Checker) -> tuple[Note, ...]:
        """The levels share their rows, so the one nearest the median speaks for all.

        Unequal spread is what several quantiles are there to show, and a fault only if their errors deny it.
        """
        middle = self.fits[int(np.abs(self.levels - 0.5).argmin())]
        denied = middle.errors is not None and middle.errors.method == "iid"
        return tuple(note for note in checker(middle) if denied or note.code != "unequal_spread")

    def keys(self) -> list[float]:
        return [fit.loss.level for fit in self.fits]

    def values(self) -> tuple[Fit, ...]:
        return self.fits

    def __getitem__(self, level: float) -> Fit:
        for tau, fit in zip(self.levels, self.fits, strict=True):
            if isinstance(level, float | np.floating) and abs(tau - level) <= 1e-12 * tau:
                return fit
        known = ", ".join(f"{tau:g}" for tau in self.levels)
        raise OptionError("unknown_key", f"The level {level!r} was not fitted. The levels are {known}.")

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits)

    def predict(self, new: Any, *, unseen: str = "error", back: bool | str = False) -> Floats:
        """Rows × levels; see `Result.predict`."""
        design = self.learnt_design
        values = self.model.predict(opened(design, new, unseen))
        if self.rearrange:
            values.sort(axis=1)
        found = undone(design, back, new, values)
        if back and ((values[:, -1] > values[:, 0]) & (found[:, -1] < found[:, 0])).any():
            text = (
                "falls as the response rises, so the column of level τ holds the response's quantile 1 − τ."
            )
            warn(Note("reversed_levels", f"{design.response_name} {text}"))
        return found

    def _row_values(self, residuals: bool) -> RowValues:
        found = RowValues.of(self.fits[0].data().problem.rows, self.model, residuals)
        if self.rearrange:
            found.values[:, :: -1 if residuals else 1].sort(axis=1)
        return found

    def table(self, level: float = 0.95, *, confidence: float | None = None) -> Any:
        """A row per level and coefficient. The intervals' `level` may be given as `confidence`."""
        return super().table(level if confidence is None else confidence)

    def test_slopes(self, *terms: str) -> "Test":
        """The Wald F test that the terms' coefficients are the same at every level; by default, all slopes.

        A small p-value says that the inputs change the spread or shape of y, and not only its level.
        """
        from phifit.inference.equal_slopes import equal_slopes_test

        estimates = [fit.data().estimate for fit in self.fits]
        return equal_slopes_test(self.fits, self.fits[0].data().problem, estimates, terms)

    def equation(self, style: str = "text", *, rounded: bool = False) -> str:
        """Each level's function, not rearranged, as "text", "latex", "excel", "python" or "sql"."""
        from phifit.display.equations.write import equation

        response = self.model.design.response_name
        names = [f"{response} (q{tau:g})" for tau in self.levels]
        return equation(self.model, style, names, self.fits * rounded)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON values. `coef` and `se` give, by name, a list with a value per level."""
        head = {"formula": self.formula, "levels": self.levels} | self._by_term()
        body = {"aliased": self.aliased, "objective": self.objective, "scale": None, "n": self.n}
        unique = [fit.solution.unique for fit in self.fits]
        rest = {"unique": unique, "rearrange": self.rearrange, "notes": self.notes}
        return plain(head | weight_values(self.weight_rule) | body | rest)

    def outline(self, limit: int) -> Outline:
        """A column per level; of many levels, some that are evenly spread."""
        shown = np.linspace(0, len(self) - 1, min(len(self), SHOWN_LEVELS)).round().astype(int)
        cut = f" at {len(shown)} of the levels" if len(shown) < len(self) else ""
        se, headings = self.se, {at: self.fits[at].loss.name for at in shown}
        hidden, cut = unlisted(self.model.design, limit), cut + folded_remark([self.model.design], limit)
        if self.model.design.absorbed:
            hidden = {*hidden, *self.names} - ({"Intercept", *self.model.names} - {*hidden})
        terms = [at for at, name in enumerate(self.names) if name not in hidden]
        tables = grids(self.coef.T[terms], None if se is None else se.T[terms], headings, limit, cut)
        names = ListedColumn("term", [self.names[j] for j in terms[:limit]], text=True)
        smooths = {name: smooth_columns(self.fits[at].smooth_terms) for at, name in headings.items()}
        listings = [*(table.headed(names) for table in tables), *edf_listings(smooths, limit)]
        setting = [counted(self.n, "row"), counted(len(self), "level"), *weight_setting(self.weight_rule)]
        return Outline("Quantile regression", self.formula or "", setting, listings, [], self.notes)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        labels, training = [f"{level:g}" for level in self.levels], self.fits[0].training
        if self.model.design.absorbed:
            return self._at_mean_effects(labels)
        drawn = replace(self, fits=tuple(drawn_fit(fit) for fit in self.fits))
        fan = PlotData.of(self.model.design, "Quantiles", self.formula, labels, drawn.predict)
        fan = replace(fan, levels=self.keys())
        return fan.over(training.problem.rows) if training else replace(fan, ranges=self.ranges)

    def _at_mean_effects(self, labels: list[str]) -> PlotData:
        """Each level's curve as its own fit draws it, over the rows less the middle one's effects."""
        each = [fit.plot_data(outliers=False) for fit in self.fits]

        def predict(new: Any) -> Floats:
            values = np.column_stack([one.predict(new) for one in each])
            return np.sort(values, axis=1) if self.rearrange else values

        title = titled("Quantiles", self.formula)
        middle = replace(each[len(each) // 2], band=None, band_kinds=())
        return replace(middle, title=title, labels=tuple(labels), predict=predict, levels=self.keys())

    def details(self) -> Details:
        key = Input("quantile level", "number")
        return Details((self.kind, "", ""), by_key=(key, self.columns), equation=self.equation)

    def detached(self) -> Self:
        return replace(self, fits=tuple(fit.detached() for fit in self.fits))

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.fit.listed import loaded_fit
        from phifit.results.saving import codec
        from phifit.results.saving.design import same_functions
        from phifit.results.saving.schema import require

        result = codec.restored(cls, record, fits=codec.each(loaded_fit))
        require((np.diff(result.levels) > 0).all(), "the levels do not increase")
        for fit in result.fits:
            single = fit.loss == Quantile(fit.loss.level) and fit.coef.ndim == 1
            require(single, "a level is not one quantile's fit")
            require(same_functions(fit.model, result.fits[0].model), "the levels differ in their basis")
        return result


def _joined(fits: Sequence[Fit]) -> LinearModel:
    models = [fit.model for fit in fits]
    if not models[0].design.absorbed:
        return models[0].beside(models[1:])
    from phifit.models.absorbed import Beside

    return Beside.of(models)


def _crossing_notes(rows: Rows, model: LinearModel, rearrange: bool) -> tuple[Note, ...]:
    if len(working := model.working) == 1:
        return ()
    if model.design.linear and not model.design.absorbed:
        sizes = np.abs(working).sum(axis=1)
        touching = TOUCHING * np.maximum(sizes[1:], sizes[:-1])
        crossed = rows.sweep(partial(_crossed, np.diff(working, axis=0), touching))
    else:
        crossed = rows.sweep(partial(_curves_crossed, model))
    if crossed == 0:
        return ()
    fact = f"The fitted quantiles cross at {crossed:,} of the {rows.totals.size:,} rows. "
    advice = Option("rearrange", True), " sorts the predictions."
    remedy = ("Predictions are sorted, so they do not.",) if rearrange else advice
    return (Note("crossing", fact, *remedy, count=crossed),)


def _crossed(rises: Floats, touching: Floats, block: Block) -> int:
    """The number of rows at which some level's fit lies below that of the level before."""
    crossed = np.zeros(block.size, bool)
    for first in range(0, len(rises), PAIRS_AT_ONCE):
        some = slice(first, first + PAIRS_AT_ONCE)
        crossed |= (block.product(rises[some].T) < -touching[some]).any(axis=1)
    return int(np.count_nonzero(crossed))


def _curves_crossed(model: LinearModel, block: Block) -> int:
    fitted = model.fitted(block)
    touching = TOUCHING * np.abs(fitted).max(initial=0.0)
    return int(np.count_nonzero((np.diff(fitted, axis=1) < -touching).any(axis=1)))
