"""`ListedFit`: the fit of a formula whose categories had so many levels that they were eliminated."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.arrays import Floats
from phifit.bases.arguments import MAX_COLUMNS
from phifit.errors import OptionError, PhifitError, quoted
from phifit.formula.learn import learn
from phifit.formula.parse import parse
from phifit.inference.covariance import covariance
from phifit.results.fit import Fit, Training
from phifit.results.fit.effects import Listing
from phifit.results.saving.schema import require_shape
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve

if TYPE_CHECKING:
    from phifit.display.plots.plot_data import PlotData
    from phifit.inference.hypotheses import Test

T = TypeVar("T")


class ListedFit(Fit):
    """Its coefficients include the intercept and the levels, though its model has no columns for them."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._listing.names(self.model)

    @property
    def coef(self) -> Floats:
        return self._listing.coef

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in np.flatnonzero(np.isnan(self.coef)))

    @property
    def se(self) -> Floats | None:
        own = self._unlisted.se
        return (
            None if own is None or self.errors is None else self._listing.spread(own, self.errors.of_levels)
        )

    @property
    def cov(self) -> Floats | None:
        return self.spelt_out.cov

    def design(self, new: Any) -> Floats:
        return self.spelt_out.design(new)

    def vif(self, by: str = "column") -> Any:
        return self.spelt_out.vif(by)

    def test(self, *hypotheses: str | Sequence[str]) -> "Test":
        return self._either(hypotheses, lambda fit: fit.test(*hypotheses))

    def estimate_columns(self, *quantities: str, level: float = 0.95, **named: str) -> dict[str, Any]:
        return self._either(
            (quantities, named), lambda fit: fit.estimate_columns(*quantities, level=level, **named)
        )

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> dict[str, Any]:
        listed = any(name in each.columns for each in absorbed_in(self.model.design).levels_of.categories)
        return (self.spelt_out if listed else self._unlisted).slope_columns(name, at, level)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        return self._unlisted.plot_data(outliers, response)

    def shown_columns(self, level: float = 0.95) -> dict[str, Any]:
        """Without the levels."""
        shown = np.r_[: int(self.names[0] == "Intercept"), self._listing.own]
        return {name: np.asarray(values)[shown] for name, values in self.columns(level).items()}

    @cached_property
    def spelt_out(self) -> Fit:
        """The same fit with a column for each level, whose time grows with the cube of their number."""
        if self.training is None or len(self.names) > MAX_COLUMNS:
            terms = quoted(each.name for each in absorbed_in(self.model.design).levels_of.categories)
            raise OptionError(
                "too_large",
                f"This needs a column for each level of {terms}, and so the fit's rows and at most "
                f'{MAX_COLUMNS:,} coefficients. For the other terms alone, fit with the levels after "|".',
            )
        (problem := self.training.problem).rows.check()
        source, weighting = problem.rows.source, problem.rows.weighting
        rows = Rows.open(source, learn(parse(self.formula or ""), source, weighting), weighting)
        estimate = solve(problem := replace(problem, rows=rows))
        method = self.errors.method if self.errors else None
        method = method and (method if method in self.loss.se_methods else "auto")
        return Fit.of(
            Training(problem, estimate), covariance(problem, estimate, method), self.formula, None, ()
        )

    def _either(self, texts: object, asked: Callable[[Fit], T]) -> T:
        """The levels' columns are made only if the texts name them."""
        listed = "Intercept", *(each.name for each in absorbed_in(self.model.design).levels_of.categories)
        try:
            return asked(self._unlisted)
        except PhifitError:
            if not any(name in str(texts) for name in listed):
                raise
        return asked(self.spelt_out)

    @cached_property
    def _unlisted(self) -> Fit:
        fit = Fit(**_values(self))
        vars(fit).update({} if self.training is None else {"checks": self.checks})
        return fit

    @cached_property
    def _listing(self) -> Listing:
        return Listing.of(self.model)


def with_listed_levels(fit: Fit) -> Fit:
    """The fit, with the levels of any categories that were eliminated though they were written as terms."""
    design = fit.model.design
    return ListedFit(**_values(fit)) if design.absorbed and absorbed_in(design).listed else fit


def loaded_fit(record: object) -> Fit:
    """The single fit that was saved as `record`."""
    fit = with_listed_levels(Fit.from_record(record))
    require_shape(
        fit.errors.of_levels if fit.errors else None, "of_levels", len(fit.names) - len(fit.model.names)
    )
    return fit


def _values(fit: Fit) -> dict[str, Any]:
    return {field.name: getattr(fit, field.name) for field in fields(fit)}
