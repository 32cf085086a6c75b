"""`KernelFit`: the result of `phifit.fit_kernel`."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from phifit.display.displayable import Details
from phifit.display.formatting import counted, number
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.sample import sample
from phifit.display.summary import figures
from phifit.display.text.outline import Outline
from phifit.display.text.tables import listing
from phifit.errors import OptionError, PhifitError
from phifit.inference.calibration.inverse import Calibration
from phifit.inference.diagnostics.per_row import stacked
from phifit.inference.intervals import KINDS, check_band
from phifit.inference.kernel.posterior import KernelBand, Posterior
from phifit.inference.ranges import Ranges
from phifit.inference.readings import is_readable
from phifit.losses.squared import L2
from phifit.models.kernel import KernelModel
from phifit.notes import Note
from phifit.objective.estimate import Solution
from phifit.objective.problem import Loss
from phifit.results.kernel.flagged import Measures, outlier_notes
from phifit.results.kernel.training import KernelTraining
from phifit.results.single import SingleFit
from phifit.results.tables import frame, plain, row_frame
from phifit.results.weights import weight_setting, weight_values
from phifit.tuning.record import Selection

#: Flagging takes a prediction for every row, which a summary or a picture does not wait for on more.
LISTED_WITHIN = 100_000
_SOLUTION = "method", "iterations", "sweeps", "gap", "converged"
_TUNING = "tuned", "rows", "bandwidths", "bandwidth_scores", "strengths", "strength_scores", "score"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelFit(SingleFit[KernelTraining]):
    """A fitted kernel model.

    `objective` is the mean loss plus strength·‖f‖² / 2. `rmse` and `r2` describe the training rows;
    `tuning.score` is the error to expect on new ones. `solution.gap` is the distance of the fitted
    values from the exact optimum's, in root mean square and as a share of y's standard deviation.
    """

    kind: ClassVar[str] = "kernel"

    model: KernelModel
    strength: float
    standardize: bool
    objective: float
    rmse: float
    r2: float
    n: int | float
    solution: Solution
    tuning: Selection | None = None
    extents: Ranges = field(default_factory=dict)
    loss: Loss = field(default=L2())
    #: The common bandwidth over each input's own, where they differ.
    factors: tuple[float, ...] = ()
    #: What intervals rest on, once the rows are gone.
    posterior: Posterior | None = None
    training: KernelTraining | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.fit_notes + self._outlier_notes

    @property
    def ranges(self) -> Ranges:
        return self.extents

    @property
    def kernel(self) -> str:
        return self.model.kernel.name

    @property
    def bandwidth(self) -> float | None:
        """In standard deviations of the inputs, if they were standardised. The linear kernel has none.

        Where each input has its own, this is the one that would give the same mean squared distance.
        """
        return None if self.model.kernel.is_linear else self.model.kernel.bandwidth

    @property
    def bandwidths(self) -> dict[str, float]:
        """That of each input, as `fit_kernel` takes them."""
        design, common = self.model.design, self.bandwidth
        names = design.names[design.intercept :] if common else ()
        return {
            name: (common or 1.0) / factor
            for name, factor in zip(names, self.factors or repeat(1.0), strict=False)
        }

    @property
    def intercept(self) -> float:
        """The constant term: for a kernel that decays, the prediction far from all the data."""
        return self.model.offset

    @property
    def title(self) -> str:
        if self.loss.quadratic:
            return f"Kernel ridge regression ({self.kernel})"
        return f"{self.loss.title} ({self.kernel} kernel)"

    def _calibration(self) -> Calibration:
        kind = "prediction" if self.loss.has_scale else "confidence"
        intervals = self.band, kind, self.has_interval(kind), self.weight_rule
        return Calibration(self.learnt_design, self.ranges, self.model.predict, None, *intervals)

    def band(self, kind: str = "confidence", level: float = 0.95) -> KernelBand:
        check_band(self.loss, kind, level)
        if reason := self.loss.why_irregular:
            raise OptionError("untestable", f"This kernel model has no intervals, since {reason}.")
        if (posterior := self._posterior) is None:
            cause = (
                "It has too few rows"
                if self.training
                else "Its file has nothing on their width. Fit it again"
            )
            raise OptionError("untestable", f"This kernel model has no intervals. {cause}.")
        rule = self.weight_rule
        noise = None if kind == "confidence" else 1.0 if rule and rule.option == "sigma" else posterior.scale
        return KernelBand(self.model, np.empty((0, 0)), level, posterior.df, noise, rule, posterior=posterior)

    def has_interval(self, kind: str = "confidence") -> bool:
        return (kind == "confidence" or self.loss.has_scale) and self._posterior is not None

    def importance(self) -> Any:
        """A row per term, the most important first: `term`, `importance` and `bandwidth`.

        That is the share of the predictions' variance that depends on the term, alone or with others.
        """
        return frame(self._importance, self.pandas)

    def rows(self) -> Any:
        """A row per row used: `row`, `line` for a file, `observed`, `fitted`, `residual` and `outlier`."""
        return row_frame(self.row_columns(), self._rows.source)

    def row_columns(self, flagged: bool = False) -> dict[str, Any]:
        return stacked(self._rows.sweep(partial(Measures(self.model, self.data().flags).table, flagged)))

    def stats(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "loss": self.loss.name,
            "bandwidth": self.bandwidth,
            "strength": self.strength,
            "standardize": self.standardize,
            "intercept": self.intercept,
            "centres": len(self.model.coef),
            "n": self.n,
            "objective": self.objective,
            "rmse": self.rmse,
            "r2": self.r2,
        }

    def to_dict(self) -> dict[str, Any]:
        solution = {key: value for key, value in vars(self.solution).items() if key in _SOLUTION}
        tuning = self.tuning and dict(zip(_TUNING, attrgetter(*_TUNING)(self.tuning), strict=True))
        shares = dict(zip(self._importance["term"], self._importance["importance"], strict=True))
        rest = {
            "bandwidths": self.bandwidths,
            "importance": shares,
            "solution": solution,
            "tuning": tuning,
            "notes": self.notes,
        }
        return plain({"formula": self.formula, **weight_values(self.weight_rule), **self.stats(), **rest})

    def equation(self, *_: Any, **__: Any) -> NoReturn:
        raise OptionError(
            "no_equation", "A kernel model has no coefficients or equation. Use predict, or save it."
        )

    columns = equation

    def outline(self, limit: int) -> Outline:
        setting, tuned = [counted(self.n, "row")], self.tuning.tuned if self.tuning else ()
        for name, value in ("bandwidth", self.bandwidth), ("strength", self.strength):
            if value is not None:
                setting.append(f"{name} {number(value, 4)}{' (tuned)' if name in tuned else ''}")
        setting.append(counted(self.model.coef.size, "centre"))
        setting += weight_setting(self.weight_rule)
        stats = {"r2": self.r2, "rmse": self.rmse, "score": self.tuning.score if self.tuning else np.nan}
        score = "RMSE" if self.loss.quadratic else self.loss.score_name
        shown = figures(stats, {"rmse": "RMSE", "score": f"held-out {score}"})
        inputs = {
            name: values for name, values in self._importance.items() if name != "bandwidth" or self.factors
        }
        inputs["importance"] = inputs["importance"].round(3)
        listings = [listing(inputs, limit, digits=3)] if len(inputs["term"]) > 1 else []
        flagged = "Flagged as outliers" if self._lists_outliers else ""
        return Outline(self.title, self.formula or "", setting, listings, shown, self.notes, flagged)

    def plot_data(self, outliers: bool | None = None, response: int = 0) -> PlotData:
        curves = PlotData.of(self.learnt_design, self.title, self.formula, [self._label], self.predict)
        rule = self.weight_rule
        curves = replace(
            curves,
            band=lambda new, kind, level: self.band(kind, level).of(new)[:, 1:],
            band_kinds=tuple(filter(self.has_interval, KINDS)),
            weighted=rule is not None and not is_readable(rule, self.model.design),
        )
        if self.training is None and not outliers:
            return replace(curves, ranges=self.ranges)
        rows = self._rows
        if not (rows.totals.size <= LISTED_WITHIN if outliers is None else outliers):
            return curves.over(rows)
        measure = Measures(self.model, self.data().flags).of
        return replace(curves, draw=lambda: sample(rows, curves.space, measure).standardized())

    def details(self) -> Details:
        traits = self._label, "", ""
        return Details(traits, single=True, flags=True, solution=self.solution, selection=self.tuning)

    def detached(self) -> Self:
        return replace(self, fit_notes=self.notes, posterior=self._posterior, training=None)

    @classmethod
    def from_record(cls, record: object) -> Self:
        from phifit.results.kernel.records import check_parts
        from phifit.results.saving import codec

        fit = codec.restored(cls, record)
        check_parts(fit.model, fit.factors, fit.posterior)
        return fit

    @property
    def _lists_outliers(self) -> bool:
        return self.training is not None and self.totals.size <= LISTED_WITHIN

    @cached_property
    def _outlier_notes(self) -> tuple[Note, ...]:
        if not self.loss.quadratic or not self._lists_outliers:
            return ()
        try:
            return outlier_notes(self.row_columns(flagged=True))
        except PhifitError:
            # The data has changed or gone since the fit; asking for outliers() says so.
            return ()

    @property
    def _label(self) -> str:
        return f"{self.kernel} kernel" + ("" if self.loss.quadratic else f", {self.loss.name}")

    @property
    def _posterior(self) -> Posterior | None:
        if self.loss.why_irregular:
            return None
        return self.posterior if self.training is None else self.training.posterior

    @cached_property
    def _importance(self) -> dict[str, Any]:
        design, widths = self.model.design, np.array(list(self.bandwidths.values()))
        terms = [term for term in design.terms if term.stop > design.intercept]
        columns = [slice(term.start - design.intercept, term.stop - design.intercept) for term in terms]
        if self.training is not None:
            points = self.training.sites.x
        else:
            points = self.model.centres if self.posterior is None else self.posterior.points
        shares = self.model.importance(points, columns)
        order = np.argsort(-shares, kind="stable")
        least = np.array([widths[at].min() if widths.size else np.nan for at in columns])
        return {
            "term": [terms[k].name for k in order],
            "importance": shares[order],
            "bandwidth": least[order],
        }
