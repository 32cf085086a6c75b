"""`Fit`: the result of `phifit.fit`. Methods load what they need, so a plain fit pays for none."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.data.alignment import index_of_new, shared_index
from phifit.errors import DataError, OptionError, PhifitError
from phifit.inference.distributions import check_level
from phifit.inference.ranges import Ranges, input_ranges, sole_input
from phifit.models.linear import LinearModel
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate, Solution
from phifit.objective.problem import Loss, Problem
from phifit.results.notes import AFTER_SELECTION, redundant_notes, row_notes
from phifit.results.summarised import Summarised
from phifit.results.tables import fit_as_dict, frame, inference_columns, row_frame
from phifit.rows.rows import Rows

if TYPE_CHECKING:
    from phifit.inference.diagnostics.checks import Checks
    from phifit.inference.diagnostics.outliers import OutlierRule
    from phifit.inference.hypotheses import Test
    from phifit.inference.intervals import Band
    from phifit.objective.penalties import Penalty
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

    stats: dict[str, Any]
    notes: tuple[str, ...]
    ranges: Ranges


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarised):
    """A fitted model, with its uncertainty.

    Tables are pandas where pandas went in, else Polars. Per-row results keep a pandas index. They
    read the data again, and are an error if it has changed or if the fit was loaded or unpickled.

    Attributes:
        objective: The minimised loss, or the mean loss plus the penalty.
        scale: The spread of the errors, or None for a loss that has none.
        n: The rows used, each as often as `counts` says.
        df_resid: `n` less the number of coefficients that were estimated.
        solution: The method, its iterations and sweeps, and the measured distance from optimality.
        selection: What `auto` chose, and the curves behind it.
        weighted: Whether it was made with `weights`.

    Examples:
        >>> import phifit
        >>> line = phifit.fit("y ~ x", {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 6]})
        >>> line.table().columns
        ['term', 'estimate', 'se', 'statistic', 'p_value', 'lower', 'upper']
        >>> round(line.stats()["r2"], 4), round(line.inverse(3.5)["x"][0], 4)
        (0.7845, 2.5)
    """

    kind: ClassVar[str] = "fit"

    model: LinearModel
    formula: str | None
    loss: Loss
    penalty: "Penalty | None"
    constraints: tuple[str, ...]
    objective: Any
    scale: Any
    n: float
    df_resid: float
    solution: Solution
    errors: Covariance | None
    fit_notes: tuple[str, ...]
    selection: "Selection | None" = None
    pandas: bool = False
    stored: Stored | None = None
    training: Training | None = None
    weighted: bool = False

    @classmethod
    def of(
        cls,
        problem: Problem,
        estimate: Estimate,
        errors: Covariance | None,
        formula: str | None,
        selection: "Selection | None" = None,
    ) -> "Fit":
        """The result of a solved problem."""
        rows, totals = problem.rows, problem.rows.totals
        model = LinearModel.solved(problem, estimate)
        if problem.constraints:
            from phifit.objective.constraints import onto_bounds

            model = replace(
                model, coef=onto_bounds(problem.constraints, rows.basis, estimate.coef, model.coef)
            )
        aliased = model.aliased
        notes = row_notes(rows) + redundant_notes(problem, estimate.factor) + estimate.notes
        if errors is not None:
            notes += errors.notes + (AFTER_SELECTION if selection and errors.root is not None else ())
        df_resid = max(totals.n - rows.width + len(aliased), 0)
        fit = cls(
            model, formula, problem.loss, problem.penalty, problem.constraints, estimate.objective,
            estimate.scale, totals.n, df_resid, estimate.solution, errors, notes, selection,
            rows.source.pandas, None, Training(problem, estimate), rows.weighting.weights is not None,
        )  # fmt: skip
        if totals.size <= EAGER_RANGE_ROWS and rows.source.resident and sole_input(rows.basis.design):
            fit.__dict__["ranges"] = input_ranges(rows, unchanged=True)
        return fit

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
    def notes(self) -> tuple[str, ...]:
        """What the user should know: how the data was read, what was left out, what the residuals show."""
        if self.training is None:
            return self.fit_notes + (self.stored.notes if self.stored else ())
        flagging = self.outlier_rule.notes if "outlier_rule" in self.__dict__ else ()
        return self.fit_notes + self._checks.notes() + flagging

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
        return None if (name := sole_input(self.model.basis.design)) is None else self.ranges.get(name)

    def predict(self, new: Any) -> Floats:
        """One value per row of `new`, in its order; NaN where an input is missing or it is undetermined."""
        return self.model.predict(new)

    def design(self, new: Any) -> Floats:
        """The matrix Φ for `new`, with a column per coefficient."""
        return self.model.design_matrix(new)

    def table(self, level: float = 0.95) -> Any:
        """A row per coefficient: `term`, `estimate`, `se`, `statistic`, `p_value`, `lower`, `upper`.

        Columns that do not hold for this fit are left out. Several responses add `response`.
        """
        return frame(self.columns(level), self.pandas)

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        """`table` as a dict of arrays."""
        check_level(level)
        responses = len(np.atleast_2d(self.coef))
        columns: dict[str, Any] = {}
        if self.coef.ndim > 1:
            columns["response"] = np.arange(responses).repeat(len(self.names))
        columns |= {"term": list(self.names) * responses, "estimate": self.coef.flatten()}
        if self.errors is not None and (se := self.se) is not None:
            columns["se"] = se.ravel()
            if self.errors.testable:
                columns |= inference_columns(columns["estimate"], columns["se"], self.errors.df, level)
        return columns

    def stats(self, quick: bool = False) -> dict[str, Any]:
        """Statistics of the whole fit, leaving out those that have no meaning for it.

        All fits have `n`, `df_resid` and `objective`. Least squares has `r2`, `adj_r2`, `f`, `loglik`,
        `aic` and `bic` as R counts them, `breusch_pagan` and `durbin_watson`; quantiles have `pseudo_r2`.
        `quick` leaves out whatever would need a slow pass over the data, or data that has changed.
        """
        basic = {"n": self.n, "df_resid": self.df_resid, "objective": self.objective}
        basic |= {} if self.scale is None else {"scale": self.scale}
        if self.training is not None:
            return basic | self._checks.statistics(quick)
        stored = {} if self.stored is None else self.stored.stats
        return basic | {name: np.array(value) if np.ndim(value) else value for name, value in stored.items()}

    def interval(self, new: Any, kind: str = "confidence", level: float = 0.95, weights: Any = None) -> Any:
        """A row per row of `new`: `fit`, `lower`, `upper`.

        A "confidence" interval holds the true curve, and a "prediction" interval a new reading. The
        new readings' `weights` are a number, an array or a column of `new`, and 1 unless given, of which a
        weighted fit warns.
        """
        index = index_of_new(new, self.model.basis.design.inputs, weights=weights)
        ends = self.band(kind, level).of(new, weights)
        return frame(dict(zip(("fit", "lower", "upper"), ends.T.copy(), strict=True)), self.pandas, index)

    def band(self, kind: str = "confidence", level: float = 0.95) -> "Band":
        """What `interval` evaluates, for callers that want arrays or work a chunk at a time."""
        from phifit.inference.intervals import band

        return band(self, kind, level)

    def has_interval(self, kind: str = "confidence") -> bool:
        """Whether `interval` can give this kind."""
        from phifit.inference.intervals import why_no_band

        return why_no_band(self, kind) is None

    def inverse(self, y: Any, kind: str | None = None, level: float = 0.95, weights: Any = None) -> Any:
        """The input at which a curve in one input predicts each y: `y`, `x`, `lower`, `upper`, `note`.

        Where the data's range holds no such x, or several, `x` is NaN and `note` says so. The interval
        is for one new reading ("prediction"; for the mean of m, give `weights=m`) or for an exact y
        ("confidence", which is all that a quantile has). An input of dates gives dates, in UTC.
        """
        from phifit.inference.inverse import invert

        index = shared_index({"y": y, "weights": weights})
        return frame(invert(self, y, kind, level, weights), self.pandas, index)

    def test(self, *hypotheses: str | Sequence[str]) -> "Test":
        """The Wald F test, with this fit's covariance, that all the linear equations hold.

        They are written like constraints: `"a = b"`, `"a + 2*b = 1"`. A term's name stands for all
        its coefficients, and `"region"` is short for `"region = 0"`.
        """
        from phifit.inference.hypotheses import linear_test

        lists: list[Any] = [given if isinstance(given, list | tuple) else [given] for given in hypotheses]
        return linear_test(self, [text for texts in lists for text in texts])

    def vif(self, by: str = "column") -> Any:
        """Variance inflation by "column", or generalised by "term": `term`, `df`, `vif`."""
        from phifit.inference.diagnostics.collinearity import inflation_factors

        return frame(inflation_factors(self.model, self.data().estimate.factor, by), self.pandas)

    def rows(self) -> Any:
        """A row per row used: `row`, `observed`, `fitted`, `residual`, `leverage`, `outlier`.

        `row` is the 0-based position in the input, and a file adds `line`. A loss with a scale adds
        `standardized`; least squares `studentized` and `cooks_distance`; Huber and MM `robustness_weight`.
        """
        return row_frame(self.row_columns(), self.data().problem.rows.source)

    def outliers(self) -> Any:
        """The flagged rows of `rows`, found without holding the others. 5% of clean data sets have any."""
        return row_frame(self.row_columns(flagged=True), self.data().problem.rows.source)

    def row_columns(self, flagged: bool = False) -> dict[str, Any]:
        """`rows`, or with `flagged` `outliers`, as a dict of arrays."""
        from phifit.inference.diagnostics.per_row import row_table

        return row_table(*self.data(), self.outlier_rule.flags, flagged=flagged)

    @cached_property
    def outlier_rule(self) -> "OutlierRule":
        """The rule behind the `outlier` column."""
        from phifit.inference.diagnostics.outliers import outlier_rule

        if self.coef.ndim > 1:
            raise OptionError("Per-row results are for one response at a time. Fit that column of y alone.")
        return outlier_rule(*self.data())

    def path(self, strengths: Any = None) -> "Path":
        """The coefficients at each strength of this fit's penalty."""
        if self.penalty is None:
            raise OptionError("This fit has no penalty, so it has no path. Fit with penalty=Lasso(), say.")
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

    def plot(self, kind: str = "fit", **options: Any) -> Any:
        """Draw the fit or a diagnostic; see `phifit.plot`."""
        from phifit.display.plot import plot

        return plot(self, kind, **options)

    def equation(self, style: str = "text") -> str:
        """The fitted function as "text", "latex", "excel", "python" or "sql"."""
        from phifit.display.equations.write import equation

        return equation(self.model, style)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without its rows, as JSON that `phifit.load` reads."""
        from phifit.results.saving.file import save

        save(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The fit as strict JSON values, as `--json` prints it. What is not finite is None."""
        return fit_as_dict(self)

    def data(self) -> Training:
        """The way back to the rows that were fitted."""
        if self.training is None:
            raise DataError(
                "This fit was loaded or unpickled, so it no longer has its rows. Fit it to the data again "
                "for per-row results; predictions, intervals and tables need no rows."
            )
        return self.training

    def detached(self) -> "Fit":
        """This fit without the way back to its data, as it is saved or pickled."""
        if self.training is None:
            return self
        checks = self._checks
        needed = "ranges" in self.__dict__ or checks.is_quick or sole_input(self.model.basis.design)
        statistics = {
            name: np.asarray(value).tolist() for name, value in checks.statistics(quick=True).items()
        }
        return replace(
            self, stored=Stored(statistics, checks.notes(), self.ranges if needed else {}), training=None
        )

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
        return user

    def __getstate__(self) -> dict[str, Any]:
        detached = self.detached()
        return {field.name: getattr(detached, field.name) for field in fields(self)}
