"""What a `Fit` gives to display: its plot data and the details of its report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from phifit.results.fit.core import FitCore

if TYPE_CHECKING:
    from phifit.display.displayable import Details
    from phifit.display.plots.plot_data import PlotData
    from phifit.tuning.path import Path

F = TypeVar("F", bound=FitCore)


def plot_data(fit: FitCore, outliers: bool | None = None, response: int = 0) -> "PlotData":
    from phifit.display.plots.plot_data import PlotData
    from phifit.display.plots.sample import measured_sample
    from phifit.inference.readings import is_readable

    if fit.model.design.absorbed:
        return _less_effects(fit, outliers)
    shown, loss = drawn(fit), fit.loss
    curves = PlotData.of(fit.model.design, loss.title, fit.formula, [loss.label], shown.predict)
    known = fit.weight_rule is not None and is_readable(fit.weight_rule, fit.model.design)
    curves = replace(curves, weighted=fit.weighted and not known, ranges={} if fit.training else fit.ranges)
    if fit.coef.ndim > 1:
        remark = f"response {response} of {len(fit.coef)}, counted from 0"
        curves = replace(curves, response=f"y{response}", remark=remark)
        curves = replace(curves, predict=lambda new: shown.predict(new)[:, response])
        return curves.over(fit.training.problem.rows, response) if fit.training else curves
    curves = replace(
        curves,
        band=lambda new, kind, level: shown.band(kind, level).of(new)[:, 1:],
        band_kinds=tuple(filter(fit.has_interval, ("confidence", "prediction"))),
    )
    if fit.training is None and not outliers:
        return curves
    problem, estimate = fit.data()
    outliers = fit.checks.flags_are_cheap if outliers is None else outliers
    sample = partial(measured_sample, problem, estimate, curves.space)
    return replace(curves, draw=lambda: sample(fit.outlier_rule if outliers else None))


def _less_effects(fit: FitCore, outliers: bool | None) -> "PlotData":
    """The curves at the mean of the absorbed effects, and the rows with that in the place of their own."""
    from phifit.display.plots.sample import Points, measured_sample
    from phifit.models.absorbed import at_mean_effects, root_at_mean_effects

    errors, model = fit.errors, at_mean_effects(fit.model)
    if errors and errors.root is not None:
        spread = errors.effect_spread or fit.scale or 0.0
        errors = replace(errors, root=root_at_mean_effects(fit.model, errors.root, spread))
    mean = replace(fit, model=model, errors=errors, training=None, stored=None)
    vars(mean)["ranges"] = {} if fit.training else fit.ranges
    curves = replace(plot_data(mean), response=f"{model.design.response_name}, at mean effects")
    if fit.training is None and not outliers:
        return curves
    training, flagging = fit.data(), fit.checks.flags_are_cheap if outliers is None else outliers

    def draw() -> Points:
        points = measured_sample(*training, curves.space, fit.outlier_rule if flagging else None)
        y = curves.curves(points.inputs)[:, 0] + points.figures["residual"]
        return points._replace(figures=points.figures | {"y": y, "observed": points.figures["y"]})

    return replace(curves, draw=draw)


def drawn(fit: F) -> F:
    """The fit to draw. Curves show predictions, and have gaps where those are undetermined.

    Other pictures show effects with the other inputs held, as collinear ones never are in the data.
    """
    from phifit.display.plots.space import Space

    if fit.model.estimability is None or Space.of(fit.model.design).is_curves:
        return fit
    return replace(fit, model=fit.model.unchecked())


def details(fit: FitCore, path: Callable[..., "Path"]) -> "Details":
    from phifit.display.displayable import Details

    penalty = f"{fit.penalty.name} {fit.penalty.strength:.3g}" if fit.penalty else ""
    return Details(
        (fit.loss.label, penalty, f"{fit.n:,.0f} rows"),
        single=True,
        flags=fit.coef.ndim == 1,
        responses=len(fit.outputs),
        estimates=partial(_tables, fit),
        solution=fit.solution,
        selection=fit.selection,
        training=fit.training,
        path=path,
        equation=fit.equation,
    )


def _tables(fit: FitCore, level: float) -> dict[str, dict[str, Any]]:
    """The table of each response."""
    columns = fit.shown_columns(level)
    if fit.coef.ndim == 1:
        return {"": columns}
    stacked = {name: np.reshape(values, fit.coef.shape) for name, values in columns.items()}
    return {f"y{k}": {name: rows[k] for name, rows in stacked.items()} for k in range(len(fit.coef))}
