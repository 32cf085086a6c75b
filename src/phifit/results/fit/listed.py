"""`ListedFit`: the fit of a formula whose categories had so many levels that they were eliminated."""

from collections.abc import Callable, Sequence
from contextlib import suppress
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
from phifit.inference.diagnostics.checks import UNREADABLE
from phifit.inference.errors.absorbed import METHOD as LEVELS
from phifit.inference.errors.covariance import covariance
from phifit.inference.errors.known_spread import METHOD as KNOWN
from phifit.inference.errors.listed import clustered_effects, independent_effects, listed_root
from phifit.models.linear import LinearModel
from phifit.objective.covariance import Covariance
from phifit.results.fit import Fit, Training
from phifit.results.fit.core import Stored
from phifit.results.fit.effects import Listing
from phifit.results.saving.schema import require_shape
from phifit.rows.rows import Rows
from phifit.solvers.choose import solve

if TYPE_CHECKING:
    from phifit.display.plots.plot_data import PlotData
    from phifit.inference.calibration.inverse import Calibration
    from phifit.inference.hypotheses import Test
    from phifit.inference.intervals import Band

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
        own, errors = self._unlisted.se, self.errors
        return None if own is None or errors is None else self._listing.spread(own, errors.of_levels)

    @property
    def cov(self) -> Floats | None:
        return self.spelt_out.cov

    def design(self, new: Any) -> Floats:
        return self._with_columns.design_matrix(new)

    def vif(self, by: str = "column") -> Any:
        return self._refitted.vif(by)

    def test(self, *hypotheses: str | Sequence[str]) -> "Test":
        return self._either(hypotheses, lambda fit: fit.test(*hypotheses))

    def estimate_columns(self, *quantities: str, level: float = 0.95, **named: str) -> dict[str, Any]:
        texts = quantities, named
        return self._either(texts, lambda fit: fit.estimate_columns(*quantities, level=level, **named))

    def slope_columns(self, name: str, at: Any = None, level: float = 0.95) -> dict[str, Any]:
        listed = any(name in each.columns for each in absorbed_in(self.model.design).levels_of.categories)
        fit = self.spelt_out if listed else self._unlisted
        if fit.training is None and self.training is not None:
            problem, estimate = self.training
            problem = replace(problem, rows=problem.rows.through(fit.model.design))
            fit = replace(fit, training=Training(problem, estimate))
        return fit.slope_columns(name, at, level)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        return self._unlisted.plot_data(outliers, response)

    def shown_columns(self, level: float = 0.95) -> dict[str, Any]:
        """Without the levels."""
        shown = np.r_[: int(self.names[0] == "Intercept"), self._listing.own]
        return {name: np.asarray(values)[shown] for name, values in self.columns(level).items()}

    def stats(self, quick: bool = False) -> dict[str, Any]:
        """Only the columns give `f` unless the errors are classical, and `breusch_pagan` with weights."""
        more = (self.weighted or self._needs_rows) and not quick and self.loss.quadratic and self._can_refit
        return (self._refitted.stats() if more else {}) | super().stats(quick)

    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        return self._banded.band(kind, level)

    def _calibration(self) -> "Calibration":
        return self._banded._calibration()

    def detached(self) -> Any:
        """With the covariance of the levels, if only the rows can give that."""
        fit = super().detached()
        with suppress(*UNREADABLE):
            if (whole := self._banded) is not self._unlisted:
                stored = fit.stored and replace(
                    fit.stored, stats=whole.checks.statistics(quick=True) | fit.stored.stats
                )
                return with_listed_levels(replace(whole, stored=stored, training=None))
        return fit

    def __reduce__(self) -> tuple[Any, ...]:
        return with_listed_levels, (Fit(**_values(self.detached())),)

    @cached_property
    def spelt_out(self) -> Fit:
        """The same fit with a column for each level, and their covariance. Only a sandwich needs the rows."""
        model, errors = self._with_columns, self.errors
        if self._needs_rows and self.loss.quadratic:
            return replace(self._refitted, fit_notes=self.fit_notes, weight_rule=self.weight_rule)
        if errors is not None and (se := self.se) is not None:
            joint, unknown = self._joint_errors(errors), np.isnan(se)
            root = (
                None
                if joint.root is None or joint.effects_root is None
                else listed_root(self.model, joint.root, joint.effects_root)
            )
            blind = tuple(np.flatnonzero(unknown).tolist())
            errors = Covariance(errors.method, root, errors.df, errors.notes, errors.testable, blind)
        stored = self.stored or Stored({}, (), self.ranges)
        return replace(self._unlisted, model=model, errors=errors, stored=stored, training=None)

    def _joint_errors(self, errors: Covariance) -> Covariance:
        if self._needs_rows:
            return clustered_effects(*self.data(), errors)
        if errors.effects_root is not None:
            return errors
        return independent_effects(absorbed_in(self.model.design), errors, self.band().spread)

    @property
    def _needs_rows(self) -> bool:
        """Whether the errors let rows be correlated or differ in spread, as the effects alone cannot show."""
        if (errors := self.errors) is None or errors.root is None or errors.effects_root is not None:
            return False
        return errors.method not in ("classical", KNOWN, errors.effect_spread and LEVELS)

    @cached_property
    def _banded(self) -> Fit:
        """A fit whose intervals allow for the covariance of the levels, where that can be had."""
        if not (self.errors and self._needs_rows and self._can_refit):
            return self._unlisted
        if self.loss.quadratic:
            return self.spelt_out
        return replace(self._unlisted, errors=self._joint_errors(self.errors))

    @property
    def _can_refit(self) -> bool:
        return self.training is not None and self.coef.size <= MAX_COLUMNS

    @cached_property
    def _with_columns(self) -> LinearModel:
        if self.coef.size > MAX_COLUMNS:
            terms = quoted(each.name for each in absorbed_in(self.model.design).levels_of.categories)
            fact = f"This needs a column for each level of {terms}, and so at most {MAX_COLUMNS:,} of them."
            raise OptionError("too_large", fact, ' For the other terms alone, put the levels after "|".')
        return self._listing.with_columns(self.model, self.names)

    @cached_property
    def _refitted(self) -> Fit:
        """Solved with the columns, in time that grows with the cube of their number."""
        _ = self._with_columns  # which refuses too many
        (problem := self.data().problem).rows.check()
        source, weighting = problem.rows.source, problem.rows.weighting
        rows = Rows.open(source, learn(parse(self.formula or ""), source, weighting), weighting)
        estimate = solve(problem := replace(problem, rows=rows))
        method = self.errors.method if self.errors else None
        method = method and (method if method in self.loss.se_methods else "auto")
        errors = covariance(problem, estimate, method)
        return Fit.of(Training(problem, estimate), errors, self.formula, None, ())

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
    if (errors := fit.errors) is not None:
        design = fit.model.design
        sizes = absorbed_in(design).levels_of.sizes if design.absorbed else [0]
        require_shape(errors.of_levels, "of_levels", len(fit.names) - len(fit.model.names))
        require_shape(errors.level_excess, "level_excess", sizes[0])
        require_shape(
            errors.effects_root,
            "effects_root",
            sum(sizes),
            0 if errors.root is None else errors.root.shape[-1],
        )
    return fit


def _values(fit: Fit) -> dict[str, Any]:
    return {field.name: getattr(fit, field.name) for field in fields(fit)}
