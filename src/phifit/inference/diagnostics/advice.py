"""What to say of each finding: what was seen, and what to change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phifit.arrays import Floats
from phifit.errors import PhifitError
from phifit.inference.diagnostics.assumptions import Findings, Serial
from phifit.inference.diagnostics.influence import Named
from phifit.inference.diagnostics.regression import ranks, regress
from phifit.inference.diagnostics.replicates import lack_of_fit
from phifit.inference.diagnostics.shape import Bend, Curve
from phifit.inference.diagnostics.spread import Spread, Unevenness
from phifit.inference.diagnostics.survey import Survey, Surveyor
from phifit.inference.errors.covariance import covariance
from phifit.inference.spread_curve import FEWEST
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem

#: The errors that assume one spread for all rows, and what to use where that fails.
_EQUAL_SPREAD = {"classical": "HC3", "rlm": "auto", "lmrob": "auto", "iid": "nid"}
#: The test of lack of fit is quoted where no more than this share of the rows are distinct.
_DISTINCT = 0.8
#: The R² from which a rule of weights follows the spread, and the highest power that is offered as one.
FOLLOWS, STEEPEST = 0.64, 4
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
        bend, uneven, serial, spread = findings
        found = (
            bend and self._shape(bend, classical=not serial),
            serial and self._serial(serial),
            uneven and self._spread(uneven, spread, independent=not serial),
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
            seen, remedy = f"bend along {name}", self._curve(name, bend)
        elif axis is None:
            seen, remedy = "differ between sets of replicates", "Add an interaction or a curve"
        else:
            seen, remedy = "bend along the fitted value", "Add an interaction or a curve, or transform y"
        text = f"The shape does not fit: the residuals {seen} ({evidence}). {remedy}."
        return Note("wrong_shape", text, p_value=p_value, input=name)

    def _curve(self, name: str, bend: Bend) -> str:
        """A polynomial is advice only where it is the bend that was found, in an input that enters plain."""
        design = self.model.design
        if design.stacked:
            return f"Add a column such as the square of {name}"
        free, uses = f"s({_spelt(name)})", np.array([name in used for used in design.sources])
        if design.smooth[uses].any():
            return "Add a term for what a smooth cannot follow, such as a jump or a cycle"
        if name not in design.names or uses.sum() > 1:
            return f"Use a freer curve, such as {free}"
        if isinstance(bend.terms, Curve) and bend.terms.width <= 4:
            return f"Use a curve, such as poly({_spelt(name)}, {bend.terms.width - 1}) or {free}"
        return f"Use a curve, such as {free}"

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
        usable = not (self.problem.regularised and self._method == "bootstrap")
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

    def _spread(self, uneven: Unevenness, spread: Spread | None, independent: bool) -> Note | None:
        problem, method, weighting = self.problem, self._method, self.problem.rows.weighting
        # Under least squares, a smooth's Bayesian errors are the classical ones.
        method = "classical" if method == "Bayesian" and problem.loss.quadratic else method
        chosen = problem.loss.quadratic and method in (*problem.loss.se_methods, "bootstrap")
        other = _EQUAL_SPREAD.get(method or "")
        # Under constraints the default itself assumes one spread.
        other = "bootstrap" if other == "auto" and problem.regularised else other
        weighted = weighting.weights is not None
        # Only a loss with a scale takes its weights to state the spread.
        if (chosen and not other) or weighting.cluster or (weighted and not problem.loss.has_scale):
            return None
        inputs = self.model.design.inputs
        whole = inputs[0] if len(inputs) == 1 and not self.model.design.stacked else "the inputs"
        name = whole if uneven.axis is None else (*self.surveyor.inputs, "the fitted value")[uneven.axis]
        seen = f"The spread of the {'weighted ' * weighted}residuals {_TRENDS[uneven.trend]} {name}"
        seen = f"{seen} ({_chance(uneven.p_value)})"
        fields: dict[str, object] = {"p_value": uneven.p_value}
        if weighting.known_spread:
            return Note(
                "unequal_spread",
                seen,
                ", so ",
                Option("sigma"),
                " does not describe it. Check its values.",
                **fields,
            )
        weights = self._weights(uneven, spread)
        reweigh = (Option("weights", weights), " instead" * weighted) if weights else ()
        fields |= {"weights": weights} if weights else {}
        if other and independent:
            keep = (*reweigh, ", or ", Option("se", other), " to keep this fit") if weights else ()
            remedy = ", so the standard errors may mislead. Use ", *(keep or [Option("se", other)])
            return Note("unequal_spread", seen, *remedy, ".", **fields, **self._beside(other))
        if weights:
            return Note("unequal_spread", seen, ". Use ", *reweigh, " for a more precise fit.", **fields)
        text = ". If you know each row's standard deviation, give it as "
        return Note("unequal_spread", seen, text, Option("sigma"), " for a more precise fit.", **fields)

    def _weights(self, uneven: Unevenness, spread: Spread | None) -> str | None:
        """The rule that follows the spread: "auto" if the fitted value does, or else a power of an input."""
        survey, rule, inputs = self.survey, self.problem.rows.weighting.rule, self.surveyor.inputs
        if spread is None and not (uneven.trend or uneven.axis is None):
            return None
        sizes = survey.along(uneven.direction) if spread is None else spread.sizes(survey)
        rows = self.problem.rows
        usable = rows.responses == 1 and rows.totals.n - self.estimate.df >= FEWEST
        follows = _explained(ranks(survey.axes[:, -1]), ranks(sizes))[0] > FOLLOWS
        if usable and follows and not (rule and rule.is_auto):
            return "auto"
        if rule or spread is None or not self.problem.loss.has_scale:
            return None
        if uneven.axis is None or uneven.axis >= len(inputs):
            return None
        values, name = survey.axes[:, uneven.axis], _spelt(inputs[uneven.axis])
        if values.min() <= 0 or self.model.design.stacked:
            return None
        share, slope = _explained(np.log(values), np.log(sizes))
        if share < FOLLOWS or not 0 < abs(power := round(2 * slope)) <= STEEPEST:
            return None
        return "1/" * (power > 0) + name + f"**{abs(power)}" * (abs(power) > 1)

    def _beside(self, method: str) -> dict[str, object]:
        """The fields by which a summary shows the errors that do hold."""
        problem, listed = self.problem, getattr(self.model.design, "listed", None)
        if method not in problem.loss.se_methods or problem.rows.responses > 1 or problem.penalised or listed:
            return {}
        try:
            errors = covariance(problem, self.estimate, method)
        except PhifitError:
            return {}
        if errors is None or errors.root is None:
            return {}
        sizes = np.hypot.reduce(self.model.user_directions(errors.root), axis=-1, initial=0.0)
        return {"se_method": method, "se": sizes.tolist()} if np.isfinite(sizes).all() else {}


def influence_note(problem: Problem, rows: Named, alone: Named | None) -> Note:
    """`alone` has the Cook's distance of rows that are influential each by itself."""
    shown = rows.shown()
    for size, position, place in alone.worst if alone else ():
        shown |= {position: f"{place} (Cook's distance {size:.3g})"} if position in shown else {}
    rest = f" and {rows.total - len(shown):,} more" if rows.total > len(shown) else ""
    text = f"Far from the other rows and pulling on the fit: {', '.join(shown.values())}{rest}. Compare with "
    # MM takes no penalty but a smooth's, and constraints only on a smooth or an equation.
    constrained = problem.constraints and not problem.blocks and problem.rows.basis.design.linear
    convex = problem.penalty is not None or constrained
    loss = Option("loss", "huber" if convex else "mm")
    return Note("influential_rows", text, loss, ".", rows=list(shown), count=rows.total)


def _explained(x: Floats, y: Floats) -> tuple[float, float]:
    """R² and the slope of a line."""
    fit = regress(np.column_stack([np.ones(x.size), x - x.mean()]), y - y.mean())
    return float(1 - fit.rss[2] / fit.rss[0]) if fit.rss[0] else 0.0, float(fit.coef[1])


def _spelt(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def _chance(p_value: float) -> str:
    return f"p = {p_value:.1g}" if p_value > 1e-16 else "p < 1e-16"
