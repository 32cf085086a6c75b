"""What to say of each finding: what was seen, and what to change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.errors import PhifitError
from phifit.inference.covariance import covariance
from phifit.inference.diagnostics.assumptions import Findings, Serial
from phifit.inference.diagnostics.influence import Named
from phifit.inference.diagnostics.regression import ranks, standardised
from phifit.inference.diagnostics.replicates import lack_of_fit
from phifit.inference.diagnostics.shape import Bend
from phifit.inference.diagnostics.spread import Unevenness
from phifit.inference.diagnostics.survey import Survey, Surveyor
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem

#: The errors that assume one spread for all rows, and what to use where that fails.
_EQUAL_SPREAD = {"classical": "HC3", "rlm": "auto", "lmrob": "auto", "iid": "nid"}
#: The test of lack of fit is quoted where no more than this share of the rows are distinct.
_DISTINCT = 0.8
_TRENDS = {1: "grows with", -1: "falls with", 0: "changes with"}


@dataclass(frozen=True, eq=False)
class Adviser:
    problem: Problem
    estimate: Estimate
    model: LinearModel
    errors: Covariance | None
    surveyor: Surveyor
    survey: Survey

    def notes(self, findings: Findings) -> tuple[Note, ...]:
        """The shape comes first, as nothing else holds until it is right."""
        bend, uneven, serial = findings
        found = (
            bend and self._shape(bend, classical=not serial),
            serial and self._serial(serial),
            uneven and self._spread(uneven, independent=not serial),
        )
        return tuple(note for note in found if note)

    @cached_property
    def _method(self) -> str | None:
        return None if self.errors is None or self.errors.root is None else self.errors.method

    def _shape(self, bend: Bend, classical: bool) -> Note:
        problem, axis, inputs = self.problem, bend.terms.axis, self.surveyor.inputs
        name = inputs[axis] if axis is not None and axis < len(inputs) else None
        if name is None and len(self.model.design.inputs) == 1 and inputs:
            name = inputs[0]
        evidence, p_value = _chance(bend.p_value), bend.p_value
        replicated = np.unique(self.survey.keys).size <= _DISTINCT * self.survey.size
        if classical and replicated and problem.loss.quadratic and not problem.regularised:
            response = self.surveyor.response
            lack = lack_of_fit(problem.rows, self.surveyor.coef, self.estimate.df, response)
            if lack and lack.p_value < 0.01:
                degrees, p_value = f"{lack.df1:,.0f}, {lack.df2:,.0f}", lack.p_value
                evidence = f"lack of fit F({degrees}) = {lack.f:.4g}, {_chance(p_value)}"
        if self.model.design.origin is not None:
            seen, remedy = f"bend along {name or 'the fitted value'}", "Use another equation"
        elif name:
            seen, remedy = f"bend along {name}", self._curve(name)
        elif axis is None:
            seen, remedy = "differ between sets of replicates", "Add an interaction or a curve"
        else:
            seen, remedy = "bend along the fitted value", "Add an interaction or a curve, or transform y"
        text = f"The shape does not fit: the residuals {seen} ({evidence}). {remedy}."
        return Note("wrong_shape", text, p_value=p_value, input=name)

    def _curve(self, name: str) -> str:
        """A quadratic is advice only where the input enters as one plain column."""
        design = self.model.design
        if design.stacked:
            return f"Add a column such as the square of {name}"
        if name not in design.names or sum(name in used for used in design.sources) > 1:
            return f"Use a curve in {name} of another or a freer form"
        spelt = name if name.isidentifier() else f"`{name}`"
        return f"Use a curve, such as poly({spelt}, 2) or bs({spelt}, auto)"

    def _serial(self, serial: Serial) -> Note | None:
        if self._method == "HAC":
            return None
        time = self.surveyor.time
        seen = (
            f"Each residual resembles the one before{f' in {time}' if time else ''} (correlation "
            f"{serial.correlation:.2f}, {_chance(serial.p_value)}), so the rows are not independent"
        )
        fields = {"p_value": serial.p_value, "correlation": serial.correlation}
        if self._method is None:
            return Note("serial_correlation", seen, ", and the fit is less sure than it looks.", **fields)
        usable = not self.problem.regularised
        remedy = (
            ("Use ", Option("se", "HAC")) if usable else ("Give stretches of them to ", Option("cluster"))
        )
        batches = (
            ("",)
            if time or not usable
            else (" if they are in order of time, or ", Option("cluster"), " if they come in batches")
        )
        text = f"{seen} and the standard errors may be far too small. "
        return Note("serial_correlation", text, *remedy, *batches, ".", **fields, **self._beside("HAC"))

    def _spread(self, uneven: Unevenness, independent: bool) -> Note | None:
        problem, method, weighting = self.problem, self._method, self.problem.rows.weighting
        chosen = problem.loss.quadratic and method in (*problem.loss.se_methods, "bootstrap")
        weighted = weighting.weights is not None
        # Only a loss with a scale takes its weights to state the spread.
        if (
            (chosen and method not in _EQUAL_SPREAD)
            or weighting.cluster
            or (weighted and not problem.loss.has_scale)
        ):
            return None
        name = (
            "the inputs" if uneven.axis is None else (*self.surveyor.inputs, "the fitted value")[uneven.axis]
        )
        seen = f"The spread of the {'weighted ' * weighted}residuals {_TRENDS[uneven.trend]} {name}"
        seen, fields = f"{seen} ({_chance(uneven.p_value)})", {"p_value": uneven.p_value}
        if weighting.known_spread:
            return Note(
                "unequal_spread",
                seen,
                ", so ",
                Option("sigma"),
                " does not describe it. Check its values.",
                **fields,
            )
        reweigh: tuple[str, ...] = Option("weights"), " that follow it"
        if self._follows_fit(uneven) and not (weighting.rule and weighting.rule.is_auto):
            reweigh = Option("weights", "auto"), " instead" * weighted
        if method not in _EQUAL_SPREAD or not independent:
            return Note("unequal_spread", seen, ". Use ", *reweigh, " for a more precise fit.", **fields)
        other = _EQUAL_SPREAD[method]
        remedy = ", so the standard errors may mislead. Use ", *reweigh, ", or ", Option("se", other)
        return Note("unequal_spread", seen, *remedy, " to keep this fit.", **fields, **self._beside(other))

    def _follows_fit(self, uneven: Unevenness) -> bool:
        """Whether the spread rises or falls with the fitted value, which is all that "auto" can follow."""
        survey = self.survey
        along = survey.along(uneven.direction)
        order = standardised(np.column_stack([ranks(along), ranks(survey.axes[:, -1])]))
        return bool(
            (uneven.trend or uneven.axis is None) and abs(order[:, 0] @ order[:, 1]) > 0.8 * survey.size
        )

    def _beside(self, method: str) -> dict[str, object]:
        """The fields by which a summary shows the errors that do hold."""
        if method not in self.problem.loss.se_methods or self.problem.rows.responses > 1:
            return {}
        try:
            errors = covariance(self.problem, self.estimate, method)
        except PhifitError:
            return {}
        if errors is None or errors.root is None:
            return {}
        sizes = np.hypot.reduce(self.model.user_directions(errors.root), axis=-1, initial=0.0)
        return {"se_method": method, "se": sizes.tolist()} if np.isfinite(sizes).all() else {}


def influence_note(rows: Named, alone: Named | None) -> Note:
    """`alone` has the Cook's distance of rows that are influential each by itself."""
    shown = rows.shown()
    for size, position, place in alone.worst if alone else ():
        shown |= {position: f"{place} (Cook's distance {size:.3g})"} if position in shown else {}
    rest = f" and {rows.total - len(shown):,} more" if rows.total > len(shown) else ""
    text = f"Far from the other rows and pulling on the fit: {', '.join(shown.values())}{rest}. Compare with "
    return Note("influential_rows", text, Option("loss", "mm"), ".", rows=list(shown), count=rows.total)


def _chance(p_value: float) -> str:
    return f"p = {p_value:.1g}" if p_value > 1e-16 else "p < 1e-16"
