"""`Fit`: a model with its estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from phifit.arrays import Floats
from phifit.data.alignment import index_of_new, shared_index
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, PhifitError
from phifit.inference.ranges import Ranges, input_ranges, sole_input
from phifit.inference.smooth_record import SmoothTerm, smooth_columns
from phifit.models.linear import LinearModel
from phifit.models.solved import solved_model
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss, Problem
from phifit.results.base import Result
from phifit.results.notes import AFTER_SELECTION
from phifit.results.tables import coefficient_columns, frame, plain, row_frame
from phifit.results.weights import spread_of, weight_setting, weight_values
from phifit.rows.rows import Rows, RowTotals

if TYPE_CHECKING:
    from phifit.display.displayable import Details
    from phifit.display.plots.plot_data import PlotData
    from phifit.display.text.outline import Outline
    from phifit.inference.diagnostics.checks import Checks
    from phifit.inference.diagnostics.outliers import OutlierRule
    from phifit.inference.hypotheses import Test
    from phifit.inference.intervals import Band
    from phifit.inference.profile import Profile
    from phifit.tuning.path import Path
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Result):
    """A fitted model, with its uncertainty.

    Per-row results keep a pandas index. They read the data again, and are an error if it has changed or
    if the fit was loaded or unpickled.

    Attributes:
        objective: The minimised loss, or the mean loss plus the penalty.
        scale: The spread of the errors, or None for a loss that has none.
        n: The rows used, each as often as `counts` says.
        df_resid: `n` less the coefficients that were estimated, or under a penalty their effective number.
        solution: The method, its iterations and sweeps, and the measured distance from optimality.
        selection: What `auto` chose, and the curves behind it.
        weighted: Whether it was made with `weights` or `sigma`.
        chi2: With `sigma`, the sum of the squared residuals in its units.

    Examples:
        >>> import phifit
        >>> line = phifit.fit("y ~ x", {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]})
        >>> line.table().columns
        ['term', 'estimate', 'se', 'statistic', 'p_value', 'lower', 'upper']
        >>> round(line.stats()["r2"], 4), round(line.inverse(3.5)["x"][0], 4)
        (0.7845, 2.5)
    """

    kind = "fit"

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
        formula: str | None,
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
            formula=formula,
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
    def totals(self) -> RowTotals:
        """How many rows were used and left out."""
        return self.data().problem.rows.totals

    @property
    def learnt_design(self) -> Design:
        return self.model.design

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
        if (root := self._user_root) is None:
            return None
        errors = np.hypot.reduce(root, axis=-1, initial=0.0)
        return np.where(self.model.kept, errors, np.nan) if self.model.null.size else errors

    @property
    def cov(self) -> Floats | None:
        """The coefficients' covariance, as terms × terms for each response."""
        return None if (root := self._user_root) is None else root @ root.swapaxes(-1, -2)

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
        return self.fit_notes + self._checks.notes()

    def check(self) -> tuple[Note, ...]:
        """What the checks of the columns and rows have to say, however long a pass over the data takes."""
        return self._checks.notes(thorough=True)

    @cached_property
    def ranges(self) -> Ranges:
        """The least and greatest value of each numeric input; empty if the data changed first."""
        if self.training is None:
            return {} if self.stored is None else self.stored.ranges
        try:
            return input_ranges(self.training.problem.rows)
        except (PhifitError, OSError):
            return {}

    @property
    def input_range(self) -> tuple[float, float] | None:
        """The range of the input, for a curve in one numeric input."""
        return None if (name := sole_input(self.model.design)) is None else self.ranges.get(name)

    def predict(self, new: Any) -> Floats:
        """One value per row of `new`, in its order; NaN where an input is missing or it is undetermined."""
        return self.model.predict(new)

    def design(self, new: Any) -> Floats:
        """The matrix Φ for `new`, with a column per coefficient."""
        return self.model.design_matrix(new)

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

    def smooths(self) -> Any:
        """A row per `s()` curve: `term`, `edf`, `size`, and `df`, `statistic`, `p_value` that it is flat."""
        return frame(smooth_columns(self.smooth_terms), self.pandas)

    def stats(self, quick: bool = False) -> dict[str, Any]:
        """Statistics of the whole fit, leaving out those that have no meaning for it.

        All fits have `n`, `df_resid` and `objective`. Least squares has `r2`, `adj_r2`, `f`, `loglik`,
        `aic` and `bic` as R counts them, `breusch_pagan`, `durbin_watson` and, given replicates,
        `lack_of_fit_p_value`; quantiles have `pseudo_r2`. A fit with `sigma` has `chi2` and `chi2_p_value`.
        `quick` leaves out whatever would need a slow pass over the data, or data that has changed.
        """
        return self._stats(quick)

    def _stats(self, quick: bool, tests: bool = True) -> dict[str, Any]:
        basic = {"n": self.n, "df_resid": self.df_resid, "objective": self.objective}
        basic |= {} if self.scale is None else {"scale": self.scale}
        if self.smooth_terms or self.penalty is not None:
            basic["edf"] = float(self.n - self.df_resid)
        if self.chi2 is not None:
            from phifit.inference.known_spread import chi_square_statistics

            basic |= chi_square_statistics(self.chi2, self.df_resid)
        if self.training is not None:
            return basic | self._checks.statistics(quick, tests)
        stored = {} if self.stored is None else self.stored.stats
        return basic | {name: np.array(value) if np.ndim(value) else value for name, value in stored.items()}

    def interval(
        self, new: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None, sigma: Any = None
    ) -> Any:
        """A row per row of `new`: `fit`, `lower`, `upper`.

        A "confidence" interval holds the true curve, and a "prediction" interval a new reading. That
        scatters by the fit's own rule, unless `weights` or `sigma` gives an array, a column of `new` or
        another rule. `weights=m` is for the mean of m readings. If the spread cannot be known, it warns.
        """
        read = *self.model.design.inputs, *(self.weight_rule.columns if self.weight_rule else ())
        index = index_of_new(new, read, weights=weights, sigma=sigma)
        ends = self.band(kind, level).of(new, weights, sigma)
        return frame(dict(zip(("fit", "lower", "upper"), ends.T.copy(), strict=True)), self.pandas, index)

    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        from phifit.inference.intervals import band

        return band(self, kind, level)

    def has_interval(self, kind: str = "confidence") -> bool:
        """Whether `interval` can give this kind."""
        from phifit.inference.intervals import why_no_band

        return why_no_band(self, kind) is None

    def inverse(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
    ) -> Any:
        """The input at which a curve in one input predicts each y: `y`, `x`, `lower`, `upper`, `note`.

        Where the data's range holds no such x, or several, `x` is NaN and `note` says so. The interval
        is for one new reading ("prediction"; for the mean of m, give `weights=m`) or for an exact y
        ("confidence", which is all that a quantile has). An input of dates gives dates, in UTC.
        `at` holds any other inputs, each at one value or level.
        """
        index = shared_index({"y": y, "weights": weights, "sigma": sigma})
        return frame(self.inverse_columns(y, kind, level, weights, sigma, at=at), self.pandas, index)

    def inverse_columns(
        self,
        y: Any,
        kind: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        sigma: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        from phifit.inference.inverse import invert

        return invert(self, y, kind, level, weights, sigma, at)

    def test(self, *hypotheses: str | Sequence[str]) -> "Test":
        """The Wald F test, with this fit's covariance, that all the linear equations hold.

        They are written like constraints: `"a = b"`, `"a + 2*b = 1"`. A term's name stands for all
        its coefficients, and `"region"` is short for `"region = 0"`.
        """
        from phifit.inference.hypotheses import Test, linear_test

        lists: list[Any] = [given if isinstance(given, list | tuple) else [given] for given in hypotheses]
        texts = [text for each in lists for text in each]
        for term in self.smooth_terms:
            if texts == [term.term] and not np.isnan(term.p_value):
                return Test(term.statistic, term.df, self.df_test, term.p_value)
        return linear_test(self, texts)

    def vif(self, by: str = "column") -> Any:
        """Variance inflation by "column", or generalised by "term": `term`, `df`, `vif`."""
        from phifit.inference.diagnostics.collinearity import inflation_factors

        return frame(inflation_factors(self.model, self.data().estimate.factor, by), self.pandas)

    def rows(self, outliers: bool | None = None) -> Any:
        """A row per row used: `row`, `observed`, `fitted`, `residual`, `leverage`, `outlier`.

        `row` is the 0-based position in the input, and a file adds `line`. A loss with a scale adds
        `standardized`; least squares `studentized` and `cooks_distance`; Huber and MM `robustness_weight`.
        `outlier` takes a robust refit, so on large or wide data it is there only with `outliers=True`.
        If a pandas index repeats labels, the rows left out are there too, empty.
        """
        return row_frame(self.row_columns(outliers=outliers), self.data().problem.rows.source)

    def outliers(self) -> Any:
        """The flagged rows of `rows`, found without holding the others. 5% of clean data sets have any."""
        return row_frame(self.row_columns(flagged=True), self.data().problem.rows.source, flagged=True)

    def row_columns(self, flagged: bool = False, outliers: bool | None = None) -> dict[str, Any]:
        """`rows`, or with `flagged` `outliers`, as a dict of arrays."""
        from phifit.inference.diagnostics.per_row import row_table

        wanted = flagged or (self._checks.flags_are_cheap if outliers is None else outliers)
        return row_table(*self.data(), self.outlier_rule.flags if wanted else None, flagged=flagged)

    @property
    def outlier_rule(self) -> "OutlierRule":
        """The rule behind the `outlier` column."""
        return self._checks.outlier_rule

    def path(self, strengths: Any = None) -> "Path":
        """The coefficients at each strength of this fit's penalty."""
        if self.penalty is None:
            raise OptionError(
                "no_penalty",
                "This fit has no penalty, so it has no path. Fit with ",
                Option("penalty", "lasso", "penalty=Lasso()"),
                ", say.",
            )
        from phifit.tuning.path import penalty_path

        problem = self.data().problem
        if self.formula is not None and not self.penalty.strength:
            # With no strength the products were centred, but a penalty is stated for them as written.
            from phifit.formula.learn import learn
            from phifit.formula.parse import parse

            source, weighting = problem.rows.source, problem.rows.weighting
            design = learn(parse(self.formula), source, weighting, centre_products=False)
            problem.rows.check()
            problem = replace(problem, rows=Rows.open(source, design, weighting))
        return penalty_path(problem, strengths)

    def equation(self, style: str = "text") -> str:
        from phifit.display.equations.write import equation

        return equation(self.model, style)

    def to_dict(self) -> dict[str, Any]:
        """What was asked for, the table's columns keyed by term, the statistics, and how it was solved."""
        penalty, selection, statistics = self.penalty, self.selection, self.stats(quick=True)
        keyed = {
            name: dict(zip(self.names, np.reshape(values, self.coef.shape).T, strict=True))
            for name, values in self.columns().items()
            if name not in ("response", "term")
        }
        found = {
            "formula": self.formula,
            "loss": self.loss.name,
            "penalty": penalty and {"name": penalty.name, "l1_ratio": penalty.l1_ratio, **asdict(penalty)},
            "constraints": self.constraints,
            **weight_values(self.weight_rule),
            "coef": keyed.pop("estimate"),
            "se": keyed.get("se"),
            **keyed,
            "se_method": self.errors.method if self.errors and "se" in keyed else None,
            "aliased": self.aliased,
            **({"smooths": list(map(asdict, self.smooth_terms))} if self.smooth_terms else {}),
            **{name: statistics.pop(name, None) for name in ("objective", "scale", "n", "df_resid")},
            "stats": statistics,
            "solution": {name: value for name, value in vars(self.solution).items() if name != "history"},
            "selection": selection
            and {
                "curves": list(map(asdict, selection.curves)),
                "folds": selection.folds,
                "score": selection.criterion,
                "notes": selection.notes,
            },
            "notes": self.notes,
        }
        return plain(found)

    def outline(self, limit: int) -> "Outline":
        from phifit.display import summary
        from phifit.display.formatting import count, counted
        from phifit.display.text import tables
        from phifit.display.text.outline import Outline

        loss, stats, setting = self.loss, self._stats(True, tests=False), [counted(self.n, "row")]
        if self.penalty is not None:
            setting.append(summary.penalty_phrase(self.penalty))
        elif not self.constraints:
            setting.append(f"{count(self.df_resid)} residual df")
        setting += weight_setting(self.weight_rule, self.weighted)
        if self.se is not None and self.errors is not None:
            setting.append(f"{self.errors.method} standard errors")
        if self.constraints:
            setting.append(f"subject to {'; '.join(self.constraints)}")
        notes = self.notes
        listings, figures = [tables.coefficient_listing(self.shown_columns(), limit, notes)], []
        if self.smooth_terms:
            listings.append(tables.smooth_listing(smooth_columns(self.smooth_terms), limit))
        if self.coef.ndim == 1:
            objective = "objective" if self.penalty or self.smooth_terms else loss.objective_name
            figures = summary.figures(stats, {"scale": loss.scale_name, "objective": objective})
        else:
            titles = {"scale": "scale"} | summary.SHARES
            each = {title: stats[name] for name, title in titles.items() if name in stats}
            listings.append(tables.listing({"response": range(len(self.coef)), **each}, limit))
        flagged = "Flagged as outliers" if self.is_listable and self._checks.found_outliers else ""
        return Outline(loss.title, self.formula or "", setting, listings, figures, notes, flagged)

    @property
    def is_listable(self) -> bool:
        """Whether it has its rows, and so few that a summary can list those that are flagged."""
        return self.training is not None and self._checks.is_listable

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        from phifit.display.plots.plot_data import PlotData
        from phifit.display.plots.sample import measured_sample
        from phifit.inference.readings import is_readable

        drawn, loss = self.drawn(), self.loss
        curves = PlotData.of(self.model.design, loss.title, self.formula, [loss.label], drawn.predict)
        known = self.weight_rule is not None and is_readable(self.weight_rule, self.model.design)
        curves = replace(
            curves, weighted=self.weighted and not known, ranges={} if self.training else self.ranges
        )
        if self.coef.ndim > 1:
            remark = f"response {response} of {len(self.coef)}, counted from 0"
            curves = replace(curves, response=f"y{response}", remark=remark)
            curves = replace(curves, predict=lambda new: drawn.predict(new)[:, response])
            return curves.over(self.training.problem.rows, response) if self.training else curves
        curves = replace(
            curves,
            band=lambda new, kind, level: drawn.band(kind, level).of(new)[:, 1:],
            band_kinds=tuple(filter(self.has_interval, ("confidence", "prediction"))),
        )
        if self.training is None and not outliers:
            return curves
        problem, estimate = self.data()
        outliers = self._checks.flags_are_cheap if outliers is None else outliers
        sample = partial(measured_sample, problem, estimate, curves.space)
        return replace(curves, draw=lambda: sample(self.outlier_rule if outliers else None))

    def drawn(self) -> Self:
        """The fit to draw. Curves show predictions, and have gaps where those are undetermined.

        Other pictures show effects with the other inputs held, as collinear ones never are in the data.
        """
        from phifit.display.plots.space import Space

        if self.model.estimability is None or Space.of(self.model.design).is_curves:
            return self
        return replace(self, model=self.model.unchecked())

    def details(self) -> "Details":
        from phifit.display.displayable import Details

        penalty = f"{self.penalty.name} {self.penalty.strength:.3g}" if self.penalty else ""
        return Details(
            (self.loss.label, penalty, f"{self.n:,.0f} rows"),
            single=True,
            flags=self.coef.ndim == 1,
            responses=len(self.outputs),
            estimates=self._tables,
            solution=self.solution,
            selection=self.selection,
            training=self.training,
            path=self.path,
            equation=self.equation,
        )

    def _tables(self, level: float) -> dict[str, dict[str, Any]]:
        """The table of each response."""
        columns = self.shown_columns(level)
        if self.coef.ndim == 1:
            return {"": columns}
        stacked = {name: np.reshape(values, self.coef.shape) for name, values in columns.items()}
        return {f"y{k}": {name: rows[k] for name, rows in stacked.items()} for k in range(len(self.coef))}

    def data(self) -> Training:
        """The way back to the rows that were fitted."""
        if self.training is None:
            raise DataError(
                "no_rows",
                "This fit was loaded or unpickled, so it no longer has its rows. Fit it to the data again "
                "for per-row results; predictions, intervals and tables need no rows.",
            )
        return self.training

    def detached(self) -> Self:
        if self.training is None:
            return self
        checks = self._checks
        needed = "ranges" in self.__dict__ or checks.is_quick or sole_input(self.model.design)
        statistics = {
            name: np.asarray(value).tolist() for name, value in checks.statistics(quick=True).items()
        }
        stored = Stored(statistics, checks.notes(), self.ranges if needed else {})
        return replace(self, stored=stored, profile=self.profile and self.profile.detached(), training=None)

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.inference.profile import LEVELS, Profile
        from phifit.results.saving import codec
        from phifit.results.saving.schema import require, require_shape
        from phifit.tuning.record import Selection

        numbers = dict.fromkeys(("objective", "scale", "chi2"), codec.numbers)
        fit = codec.restored(cls, record, selection=Selection, profile=Profile, **numbers)
        each, width = fit.coef.shape[:-1], len(fit.names)
        require(fit.objective is not None, "the objective is missing")
        for name, values in fit.stats().items():
            shape = () if name in ("n", "df_resid") else each
            require(np.shape(values) == shape, f"{name} needs a value per response")
        if fit.errors is not None:
            require_shape(fit.errors.root, "root", *each, width, None)
            require(set(fit.errors.unmeasured) <= set(range(width)), "unmeasured names no coefficient")
            require(set(fit.errors.unbounded) <= set(range(width)), "unbounded names no coefficient")
            require(set(fit.errors.fixed) <= set(range(width)), "fixed names no coefficient")
            require_shape(fit.errors.term_df, "term_df", width)
        if fit.profile is not None:
            require_shape(fit.profile.centre, "centre", width)
            require_shape(fit.profile.ends, "ends", len(LEVELS), 2, width)
            require(fit.profile.df > 0 and not each, "the profile is not that of one response")
        require_shape(fit.solution.history, "history", None, width)
        require(all(low <= high for low, high in fit.ranges.values()), "a range ends before it starts")
        require(fit.penalty is None or fit.penalty.strength != "auto", "the penalty has no strength")
        return fit

    @cached_property
    def _checks(self) -> "Checks":
        from phifit.inference.diagnostics.checks import Checks

        return Checks(*self.data(), self.model, self.errors)

    @cached_property
    def _user_root(self) -> Floats | None:
        if self.errors is None or (root := self.errors.root) is None:
            return None
        convert = self.model.user_directions
        user = convert(root) if root.ndim == 2 else np.array([convert(one) for one in root])
        if self.errors.unmeasured:
            user[..., self.errors.unmeasured, :] = np.nan
        if self.errors.fixed:
            user[..., self.errors.fixed, :] = 0.0
        return user
