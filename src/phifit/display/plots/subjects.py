"""From each kind of result to what its pictures show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.data.labels import label_of
from phifit.display.formatting import loss_label
from phifit.display.plots.combine import overlaid, side_by_side
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.sample import Points, sample
from phifit.display.plots.space import Space
from phifit.errors import OptionError
from phifit.rows.block import Block

if TYPE_CHECKING:
    from phifit.inference.diagnostics.outliers import OutlierRule
    from phifit.results.comparison import Comparison
    from phifit.results.fit import Fit
    from phifit.results.groups import Groups
    from phifit.results.kernel import KernelFit
    from phifit.results.quantiles import Quantiles
    from phifit.rows.rows import Rows

#: Finding outliers takes a robust fit, which costs rows · terms². Past these it must be asked for.
OUTLIER_ROWS, OUTLIER_WORK = 1_000_000, 5e7
#: The groups that one picture shows.
MOST_GROUPS = 8
#: The median of |z| for a standard normal z.
NORMAL_MAD = 0.6744897501960817


def subject_of(result: Any, *, outliers: bool | None = None, response: int | None = None) -> PlotData:
    """`result` is one result, or a mapping from labels to several."""
    if isinstance(result, Mapping):
        return overlaid(
            {label: subject_of(one, outliers=outliers, response=response) for label, one in result.items()}
        )
    responses = result.model.basis.response_shift.size if result.kind == "fit" else 1
    if response is not None and response not in range(responses):
        raise OptionError(f"response is {response!r}. Give a number from 0 to {responses - 1}.")
    if responses > 1 or result.kind in ("kernel", "quantiles"):
        if outliers:
            raise OptionError("This result does not flag outliers. Leave outliers out, or plot a single fit.")
        return _of_response(result, response or 0) if responses > 1 else _PLAIN[result.kind](result)
    return _FLAGGING[result.kind](result, outliers)


def _flags_by_default(fit: "Fit") -> bool:
    """Whether the fit's outliers are cheap enough to find without being asked."""
    if fit.training is None or fit.coef.ndim > 1:
        return False
    rows = fit.training.problem.rows
    size = rows.totals.size
    return fit.loss.family == "mm" or (size <= OUTLIER_ROWS and size * rows.width**2 <= OUTLIER_WORK)


def _bare(result: Any, labels: Sequence[str], title: str, ranges: Mapping[str, Any]) -> PlotData:
    design = result.model.basis.design
    title = f"{title}: {result.formula}" if result.formula else title
    return PlotData(
        Space.of(design), design.response_name, title, tuple(labels), result.predict, ranges=ranges
    )


def _drawn(fit: "Fit") -> "Fit":
    """The fit to draw. A curve for each level shows predictions, and has gaps where they are undetermined.

    Other pictures show effects with the other inputs held, as collinear ones never are in the data.
    """
    if fit.model.estimability is None:
        return fit
    from phifit.display.plots.canvas import COLOURS  # loads Matplotlib, which a printed summary does without

    inputs = Space.of(fit.model.basis.design).inputs
    curves = len(inputs) == 1 or (len(inputs) == 2 and any(0 < len(x.levels) <= len(COLOURS) for x in inputs))
    return fit if curves else replace(fit, model=fit.model.unchecked())


def _of_fit(fit: "Fit", outliers: bool | None) -> PlotData:
    drawn = _drawn(fit)
    subject = replace(
        _bare(drawn, [loss_label(fit.loss.name)], fit.loss.title, {} if fit.training else fit.ranges),
        band=lambda new, kind, level: drawn.band(kind, level).of(new)[:, 1:],
        band_kinds=tuple(filter(fit.has_interval, ("confidence", "prediction"))),
        weighted=fit.training is not None and fit.training.problem.rows.weighting.weights is not None,
    )
    if fit.training is None and not outliers:
        return subject
    flagging = _flags_by_default(fit) if outliers is None else outliers
    return replace(subject, draw=partial(_points_of_fit, fit, subject.space, flagging))


def _points_of_fit(fit: "Fit", space: Space, flagging: bool) -> Points:
    from phifit.inference.diagnostics.per_row import row_measures

    problem, estimate = fit.data()
    rule = fit.outlier_rule if flagging else None
    return _standardized(
        sample(problem.rows, space, partial(_measured, row_measures(problem, estimate), rule))
    )


def _measured(
    measures: Callable[[Block], Mapping[str, Any]], rule: "OutlierRule | None", block: Block
) -> dict[str, Any]:
    found = measures(block)
    figures = {
        name: found[name] for name in ("fitted", "residual", "leverage", "standardized") if name in found
    }
    return figures if rule is None else figures | {"outlier": rule.flags(block)}


def _standardized(points: Points) -> Points:
    """Where a fit has no scale, or one of zero, the residuals are measured by their typical size."""
    figures = points.figures
    if np.isfinite(figures.get("standardized", np.nan)).any():
        return points
    sizes = np.abs(figures["residual"][points.random])
    scale = np.median(sizes) / NORMAL_MAD or sizes.mean() or 1.0
    return points._replace(figures={**figures, "standardized": figures["residual"] / scale})


def _of_response(fit: "Fit", response: int) -> PlotData:
    fit = _drawn(fit)
    subject = _bare(fit, [loss_label(fit.loss.name)], fit.loss.title, {} if fit.training else fit.ranges)
    remark = f"response {response} of {len(fit.coef)}, counted from 0"
    subject = replace(
        subject, response=f"y{response}", remark=remark, predict=lambda new: fit.predict(new)[:, response]
    )
    if fit.training is None:
        return subject
    return _with_residuals(subject, fit.training.problem.rows, response)


def _with_residuals(subject: PlotData, rows: "Rows", response: int = 0) -> PlotData:
    """The subject with a sample of `rows`. Only that is predicted, since a kernel's predictions are dear."""

    def draw() -> Points:
        points = sample(rows, subject.space, None, response)
        fitted = subject.curves(points.inputs)[:, len(subject.levels) // 2]
        figures = {**points.figures, "fitted": fitted, "residual": points.figures["y"] - fitted}
        return _standardized(points._replace(figures=figures))

    return replace(subject, draw=draw)


def _of_kernel(fit: "KernelFit") -> PlotData:
    subject = _bare(fit, [f"{fit.kernel} kernel"], fit.title, fit.ranges)
    return subject if fit.training is None else _with_residuals(subject, fit.training)


def _of_quantiles(fit: "Quantiles") -> PlotData:
    fit = replace(fit, fits=tuple(map(_drawn, fit.fits)))
    subject = _bare(
        fit, [f"{level:g}" for level in fit.levels], "Quantiles", {} if fit.training else fit.fits[0].ranges
    )
    subject = replace(subject, levels=tuple(fit.levels))
    return subject if fit.training is None else _with_residuals(subject, fit.training.problem.rows)


def _of_comparison(comparison: "Comparison", outliers: bool | None) -> PlotData:
    """The data comes once, from the most robust fit, whose residuals say best where the other rows lie."""
    fits = comparison.fits
    lead = "mm" if "mm" in fits else list(fits)[-1]
    subjects = {
        name: _of_fit(fit, outliers is not False and name == lead and fit.training is not None)
        for name, fit in fits.items()
    }
    together = overlaid(
        {loss_label(name): one if name == lead else replace(one, draw=None) for name, one in subjects.items()}
    )
    title = f"Losses compared: {comparison.formula}" if comparison.formula else "Losses compared"
    return replace(together, title=title, flag="rows that make them differ", fitted=f"fitted by {lead}")


def _of_groups(groups: "Groups", outliers: bool | None) -> PlotData:
    fitted = [at for at, key in enumerate(groups.groups) if key not in groups.failures]
    subjects = {label_of(groups.groups[at]): _of_group(groups, at, outliers) for at in fitted[:MOST_GROUPS]}
    remark = f"the first {MOST_GROUPS} of {len(fitted):,} groups" if len(fitted) > MOST_GROUPS else ""
    return replace(side_by_side(subjects, groups.by), remark=remark)


def _of_group(groups: "Groups", at: int, outliers: bool | None) -> PlotData:
    key = groups.groups[at]
    if groups.refit is not None or outliers:
        return _of_fit(groups[key], outliers)
    design = next(stack.design for stack in groups.stacks if at in stack.members)

    def predict(new: Any) -> Any:
        return groups.predict(new, by=[label_of(key)] * new.size)

    title = f"{groups.loss.title}: {groups.formula or ''}".removesuffix(": ")
    return PlotData(Space.of(design), design.response_name, title, (groups.loss.name,), predict)


_PLAIN: dict[str, Callable[[Any], PlotData]] = {"kernel": _of_kernel, "quantiles": _of_quantiles}
_FLAGGING: dict[str, Callable[[Any, bool | None], PlotData]] = {
    "fit": _of_fit,
    "comparison": _of_comparison,
    "groups": _of_groups,
}
