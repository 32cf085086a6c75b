"""What a `Fit` holds: its fields, and the coefficients, errors and statistics that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from phifit.arrays import Floats
from phifit.errors import PhifitError
from phifit.inference.ranges import Ranges, input_ranges, sole_input
from phifit.models.linear import LinearModel
from phifit.models.solved import solved_model
from phifit.notes import Note
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.results.notes import AFTER_SELECTION
from phifit.results.single import SingleFit
from phifit.results.tables import coefficient_columns
from phifit.results.weights import spread_of
from phifit.smooths.record import SmoothTerm

if TYPE_CHECKING:
    from phifit.formula.parse import Formula
    from phifit.inference.diagnostics.checks import Checks
    from phifit.inference.diagnostics.outliers import OutlierRule
    from phifit.inference.intervals import Band
    from phifit.inference.profile import Profile
    from phifit.tuning.record import Selection

#: Up to this many rows, a curve's range is taken at once, so that `inverse` never needs the data again.
EAGER_RANGE_ROWS = 100_000


class Training(NamedTuple):
    """The way back to the data, for per-row results. A loaded or unpickled fit has none."""

    problem: Problem
    estimate: Estimate


@dataclass(frozen=True)
class Stored:
    """What a fit keeps of its data once it is saved: statistics, diagnostic notes and the inputs' ranges."""

    stats: dict[str, int | float | list[float]]
    notes: tuple[Note, ...]
    ranges: Ranges
    #: Those of `Checks.marks`, if they were quick to find.
    marks: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitCore(SingleFit[Training]):
    """The part of `Fit` that its saved record and its display read."""

    model: LinearModel
    loss: Loss
    penalty: Penalty | None = None
    constraints: tuple[str, ...] = ()
    #: This and `scale` are arrays if there are several responses.
    objective: Any
    scale: Any
    n: int | float
    df_resid: int | float
    solution: Solution
    errors: Covariance | None
    selection: "Selection | None" = None
    weighted: bool = False
    chi2: Any = None
    profile: "Profile | None" = None
    smooth_terms: tuple[SmoothTerm, ...] = ()
    stored: Stored | None = None
    training: Training | None = None

    @classmethod
    def of(
        cls,
        training: Training,
        errors: Covariance | None,
        formula: "Formula | str | None",
        selection: "Selection | None",
        notes: tuple[Note, ...],
    ) -> Self:
        """The result of a solved problem. `notes` are those on its rows and columns."""
        problem, estimate = training
        rows, model, each = problem.rows, solved_model(problem, estimate), estimate.responses
        if problem.constraints:
            from phifit.objective.constraints import onto_bounds

            model = replace(
                model, coef=onto_bounds(problem.constraints, rows.basis, estimate.coef, model.coef)
            )
        notes, df = notes + estimate.notes, estimate.df
        notes += errors.notes if errors else ()
        notes += (AFTER_SELECTION,) if selection and errors and errors.root is not None else ()
        rule, chi2, on_spread = spread_of(problem, estimate, errors)
        profile = None
        if estimate.trace is not None:
            from phifit.inference.profile import Profile

            profile = Profile.of(problem, estimate, errors)
        if (doubts := estimate.doubts) and errors is not None:
            unmeasured = tuple(sorted({*errors.unmeasured, *doubts.undetermined, *doubts.unmeasured}))
            errors = replace(errors, unmeasured=unmeasured, unbounded=doubts.unbounded)
        return cls(
            formula=None if formula is None else str(formula),
            pandas=rows.source.pandas,
            fit_notes=notes + on_spread,
            weight_rule=rule,
            chi2=chi2,
            profile=profile,
            model=model,
            loss=problem.loss,
            penalty=problem.penalty,
            constraints=problem.constraint_texts,
            objective=np.array([one.objective for one in each]) if each else estimate.objective,
            scale=np.array([one.scale for one in each]) if each else estimate.scale,
            n=rows.totals.n,
            df_resid=max(rows.totals.n - (int(df) if df % 1 == 0 else df), 0),
            solution=estimate.solution,
            errors=errors,
            selection=selection,
            weighted=rows.weighting.weights is not None,
            training=training,
        )

    def keep_range(self) -> None:
        """Take a small curve's range while its data is known to be unchanged."""
        rows = self.data().problem.rows
        if rows.totals.size <= EAGER_RANGE_ROWS and rows.source.resident and sole_input(rows.basis.design):
            vars(self)["ranges"] = input_ranges(rows, unchanged=True)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(f"fit{k}" for k in range(len(self.coef))) if self.coef.ndim > 1 else ("fit",)

    @property
    def coef(self) -> Floats:
        """The coefficients in the user's units, NaN where redundant; a row per response if several."""
        return self.model.coef

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self.model.names

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were left out as redundant."""
        return self.model.aliased

    @property
    def se(self) -> Floats | None:
        """The standard errors, shaped like `coef`. None if there are none."""
        if (root := self.user_root) is None:
            return None
        errors = np.hypot.reduce(root, axis=-1, initial=0.0)
        return np.where(self.model.kept, errors, np.nan) if self.model.null.size else errors

    @property
    def cov(self) -> Floats | None:
        """The coefficients' covariance, as terms × terms for each response."""
        return None if (root := self.user_root) is None else root @ root.swapaxes(-1, -2)

    @property
    def spelt_out(self) -> "FitCore":
        """The same fit, with a column in its model for every coefficient."""
        return self

    @property
    def df_test(self) -> float:
        """The degrees of freedom of its tests and intervals; NaN if it has none."""
        errors = self.errors
        return errors.df if errors and errors.testable and errors.root is not None else np.nan

    @property
    def df_terms(self) -> Floats | float:
        """As `df_test`; under `se="CR2"`, that of each coefficient."""
        return self.df_test if self.errors is None or self.errors.term_df is None else self.errors.term_df

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.training is None:
            return self.fit_notes + (self.stored.notes if self.stored else ())
        return self.fit_notes + self.checks.notes()

    def check(self) -> tuple[Note, ...]:
        """What the checks of the columns and rows have to say, however long a pass over the data takes."""
        return self.checks.notes(thorough=True)

    @cached_property
    def ranges(self) -> Ranges:
        """The least and greatest value of each numeric input; empty if the data changed first."""
        if self.training is None:
            return {} if self.stored is None else self.stored.ranges
        try:
            return input_ranges(self.training.problem.rows)
        except (PhifitError, OSError):
            return {}

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        df = np.broadcast_to(self.df_terms, self.coef.shape).ravel()
        columns = coefficient_columns(self.names, self.coef, self.se, df, level)
        if self.profile is not None:
            columns["lower"], columns["upper"] = self.profile.limits(level)
        elif self.errors and (endless := list(self.errors.unbounded)) and "lower" in columns:
            columns["lower"][endless], columns["upper"][endless] = -np.inf, np.inf
        responses = {"response": np.indices(self.coef.shape)[0].ravel()} if self.coef.ndim > 1 else {}
        return responses | columns

    def shown_columns(self, level: float = 0.95) -> dict[str, Any]:
        """`columns` without the coefficients of smooths, which mean nothing one by one."""
        columns, smooth = self.columns(level), self.model.design.smooth
        return {name: np.asarray(x)[~smooth] for name, x in columns.items()} if smooth.any() else columns

    def stats(self, quick: bool = False) -> dict[str, Any]:
        """Statistics of the whole fit, leaving out those that have no meaning for it.

        All fits have `n`, `df_resid` and `objective`. Least squares has `r2`, `adj_r2`, `f`, `loglik`,
        `aic` and `bic` as R counts them, `breusch_pagan`, `durbin_watson` and, given replicates,
        `lack_of_fit_p_value`; quantiles have `pseudo_r2`. A fit with `sigma` has `chi2` and `chi2_p_value`.
        `quick` leaves out whatever would need a slow pass over the data, or data that has changed.
        """
        return self.statistics(quick)

    def statistics(self, quick: bool, tests: bool = True) -> dict[str, Any]:
        basic = {"n": self.n, "df_resid": self.df_resid, "objective": self.objective}
        basic |= {} if self.scale is None else {"scale": self.scale}
        if self.smooth_terms or self.penalty is not None:
            basic["edf"] = float(self.n - self.df_resid)
        if self.chi2 is not None:
            from phifit.inference.errors.known_spread import chi_square_statistics

            basic |= chi_square_statistics(self.chi2, self.df_resid)
        if self.training is not None:
            return basic | self.checks.statistics(quick, tests)
        stored = {} if self.stored is None else self.stored.stats
        return basic | {name: np.array(value) if np.ndim(value) else value for name, value in stored.items()}

    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        from phifit.inference.intervals import band

        return band(self, kind, level)

    def has_interval(self, kind: str = "confidence") -> bool:
        from phifit.inference.intervals import why_no_band

        return why_no_band(self, kind) is None

    @property
    def outlier_rule(self) -> "OutlierRule":
        """The rule behind the `outlier` column."""
        return self.checks.outlier_rule

    @property
    def is_listable(self) -> bool:
        """Whether it has its rows, and so few that a summary can list those that are flagged."""
        return self.training is not None and self.checks.is_listable

    def equation(self, style: str = "text", *, rounded: bool = False) -> str:
        from phifit.display.equations.write import equation

        return equation(self.model, style, rounded=[self] * rounded)

    def detached(self) -> Self:
        if self.training is None:
            return self
        checks = self.checks
        needed = "ranges" in self.__dict__ or checks.is_quick or sole_input(self.model.design)
        statistics = {
            name: np.asarray(value).tolist() for name, value in checks.statistics(quick=True).items()
        }
        stored = Stored(statistics, checks.notes(), self.ranges if needed else {}, checks.marks(quick=True))
        return replace(self, stored=stored, profile=self.profile and self.profile.detached(), training=None)

    @cached_property
    def checks(self) -> "Checks":
        from phifit.inference.diagnostics.checks import Checks

        return Checks(*self.data(), self.model, self.errors)

    @cached_property
    def user_root(self) -> Floats | None:
        """A root of `cov`."""
        if self.errors is None or (root := self.errors.root) is None:
            return None
        convert = self.model.user_directions
        user = convert(root) if root.ndim == 2 else np.array([convert(one) for one in root])
        if self.errors.unmeasured:
            user[..., self.errors.unmeasured, :] = np.nan
        if self.errors.fixed:
            user[..., self.errors.fixed, :] = 0.0
        return user
