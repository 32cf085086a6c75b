"""`Fit`: a model with its estimate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from phifit.arrays import Floats
from phifit.results.fit import display, records
from phifit.results.fit.core import FitCore
from phifit.results.tables import frame, row_frame
from phifit.rows.rows import Rows
from phifit.smooths.record import smooth_columns

if TYPE_CHECKING:
    from phifit.display.displayable import Details
    from phifit.display.plots.plot_data import PlotData
    from phifit.display.text.outline import Outline
    from phifit.inference.calibration.inverse import Calibration
    from phifit.inference.hypotheses import Test
    from phifit.tuning.path import Path


class Fit(FitCore):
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

    def design(self, new: Any) -> Floats:
        """The matrix Φ for `new`, with a column per coefficient."""
        return self.model.design_matrix(new)

    def smooths(self) -> Any:
        """A row per `s()` curve: `term`, `edf`, `size`, and `df`, `statistic`, `p_value` that it is flat."""
        return frame(smooth_columns(self.smooth_terms), self.pandas)

    def effects(self, term: str | None = None) -> Any:
        """A row per absorbed level, or per level of one category: `term`, `level`, `effect`, `rows`, `group`.

        The first category's effects hold the constant, and each later one's average 0 over the weighted
        rows, in each `group` of levels that rows connect. Effects of different groups do not compare.
        """
        from phifit.results.fit.effects import effect_columns

        return frame(effect_columns(self.model, term), self.pandas)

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
        return row_frame(self.row_columns(outliers=outliers), self._rows.source)

    def row_columns(self, flagged: bool = False, outliers: bool | None = None) -> dict[str, Any]:
        """`rows`, or with `flagged` `outliers`, as a dict of arrays."""
        from phifit.inference.diagnostics.per_row import row_table

        wanted = flagged or (self.checks.flags_are_cheap if outliers is None else outliers)
        return row_table(*self.data(), self.outlier_rule.flags if wanted else None, flagged=flagged)

    def path(self, strengths: Any = None) -> "Path":
        """The coefficients at each strength of this fit's penalty."""
        from phifit.tuning.path import penalty_path, required

        penalty, problem = required(self.penalty), self.data().problem
        if self.formula is not None and not penalty.strength:
            # With no strength the products were centred, but a penalty is stated for them as written.
            from phifit.absorbed.learn import absorbed_rows
            from phifit.formula.learn import learn
            from phifit.formula.parse import parse

            source, weighting = problem.rows.source, problem.rows.weighting
            problem.rows.check()
            if (formula := parse(self.formula)).absorbed:
                rows = absorbed_rows(formula, source, weighting, centre_products=False)
            else:
                rows = Rows.open(source, learn(formula, source, weighting, centre_products=False), weighting)
            problem = replace(problem, rows=rows)
        return penalty_path(problem, strengths)

    def _coefficients(self) -> tuple[tuple[str, ...], Floats]:
        return self.names, self.coef

    def _calibration(self) -> "Calibration":
        from phifit.inference.calibration.inverse import Calibration
        from phifit.inference.fitted import check_one_response

        check_one_response(self.model, "The inverse is")
        model, kind = self.model.unchecked(), "prediction" if self.loss.has_scale else "confidence"
        return Calibration(
            model.design,
            self.ranges,
            model.predict,
            None if self.model.estimability is None else self.model.predict,
            lambda kind, level: replace(self.band(kind, level), model=model),
            kind,
            self.has_interval(kind),
            self.weight_rule,
        )

    def to_dict(self) -> dict[str, Any]:
        """What was asked for, the table's columns keyed by term, the statistics, and how it was solved."""
        return records.to_dict(self)

    @classmethod
    def from_record(cls, record: object) -> Self:
        return records.restored(cls, record)

    def outline(self, limit: int) -> "Outline":
        from phifit.results.fit.outline import outline

        return outline(self, limit)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> "PlotData":
        return display.plot_data(self, outliers, response)

    def details(self) -> "Details":
        return display.details(self, self.path)
