"""Each kind of picture, drawn from a result. A function's keyword-only parameters are that kind's options."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from phifit.display.formatting import loss_label
from phifit.display.plots import coefficients, curves, diagnostics, tuning
from phifit.display.plots.canvas import Canvas
from phifit.display.plots.sample import Points
from phifit.display.plots.subjects import subject_of
from phifit.display.text.tables import taken
from phifit.errors import DataError, OptionError

DIAGNOSTICS = {
    "residuals": "Residuals against the fit",
    "qq": "Normal Q-Q",
    "scale-location": "Spread against the fit",
    "leverage": "Residuals against leverage",
}


def fit(
    canvas: Canvas,
    result: Any,
    *,
    x: str | Sequence[str] | None = None,
    by: str | None = None,
    band: str | None = "auto",
    level: float | None = None,
    data: bool = True,
    outliers: bool | None = None,
    limits: Mapping[str, Any] | None = None,
    response: int | None = None,
) -> None:
    if outliers and not data:
        raise OptionError("outliers=True marks points, but data=False leaves them out. Give only one.")
    subject = subject_of(result, outliers=outliers if data else False, response=response)
    curves.draw(canvas, subject, curves.Request(x, by, band, level, data, limits or {}))


def diagnostic(
    names: Sequence[str],
    canvas: Canvas,
    result: Any,
    *,
    outliers: bool | None = None,
    response: int | None = None,
) -> None:
    _only(result, ("fit", "kernel"), "diagnostics", "one fit or kernel model")
    subject = subject_of(result, outliers=outliers, response=response)
    if subject.points is None:
        raise DataError("A saved model does not hold its training rows, so it has no residuals. Fit again.")
    draw_diagnostics(canvas, result, subject.points, names)
    canvas.title(subject.title)


def draw_diagnostics(canvas: Canvas, result: Any, points: Points, names: Sequence[str]) -> None:
    """The panels `names`, of which there is one or all."""
    if not (names := [name for name in names if name in available_diagnostics(points)]):
        raise OptionError('This result has no leverages. Plot kind="residuals" instead.')
    plain = result.kind == "fit" and result.loss.family == "l2" and result.penalty is None
    painters: dict[str, Callable[[Any, Points], None]] = {
        "residuals": diagnostics.residuals,
        "qq": diagnostics.qq,
        "scale-location": diagnostics.scale_location,
        "leverage": partial(diagnostics.leverage, rank=int(result.model.kept.sum()) if plain else None),
    }
    for ax, name in zip(canvas.panels(len(names)), names, strict=True):
        painters[name](ax, points)
        ax.set_title(ax.get_title() or DIAGNOSTICS[name], fontsize="medium")


def available_diagnostics(points: Points) -> list[str]:
    return [name for name in DIAGNOSTICS if name != "leverage" or name in points.figures]


def estimates(
    canvas: Canvas, result: Any, *, terms: Sequence[str] | None = None, level: float = curves.LEVEL
) -> None:
    if isinstance(result, Mapping) or result.kind == "comparison":
        fits = (
            result
            if isinstance(result, Mapping)
            else {loss_label(name): one for name, one in result.fits.items()}
        )
        for one in fits.values():
            _only(one, ("fit",), "coefficients", "fits")
        tables = {
            f"{label} {part}".strip(): table
            for label, one in fits.items()
            for part, table in _tables(one, level).items()
        }
        return coefficients.whiskers(canvas, tables, terms, level)
    _only(result, ("fit", "quantiles", "groups"), "coefficients", "a model with terms")
    if result.kind == "quantiles":
        by_level = [one.columns(level) for one in result.fits]
        return coefficients.against_level(canvas, result.levels, by_level, terms, level)
    if result.kind == "groups":
        return coefficients.by_group(canvas, result.columns(level), result.by, terms, level)
    return coefficients.whiskers(canvas, _tables(result, level), terms, level)


def _tables(fit: Any, level: float) -> dict[str, Any]:
    columns = fit.columns(level)
    if "response" not in columns:
        return {"": columns}
    return {f"y{number}": table for number, table in enumerate(_split(columns, "response").values())}


def _split(columns: Mapping[str, Any], key: str) -> dict[Any, Any]:
    keys = np.asarray(columns[key])
    return {value: taken(columns, keys == value) for value in dict.fromkeys(keys.tolist())}


def descent(canvas: Canvas, result: Any) -> None:
    _only(result, ("fit",), "descent", "one fit")
    if result.solution.history is None:
        raise OptionError(
            "This fit kept no steps. Fit with solver=GradientDescent(step=..., iterations=...) to plot them."
        )
    tuning.descent(canvas, result)


def path(canvas: Canvas, result: Any, *, terms: Sequence[str] | None = None, strengths: Any = None) -> None:
    _only(result, ("fit",), "path", "one penalised fit")
    coefficients.path(canvas, result.path(strengths), terms)


def selection(canvas: Canvas, result: Any) -> None:
    _only(result, ("fit", "kernel"), "selection", "one fit or kernel model")
    if (found := result.tuning if result.kind == "kernel" else result.selection) is None:
        raise OptionError(
            'Nothing was chosen for this fit. Write auto for a degree or a size, or strength="auto".'
        )
    if result.kind == "kernel":
        tried = {
            "bandwidth": (found.bandwidths, found.bandwidth_scores),
            "strength": (found.strengths, found.strength_scores),
        }
        tuned = [tuning.Scores(name, *tried[name], None, getattr(result, name), True) for name in found.tuned]
        tuning.scores(canvas, tuned, "leave-one-out RMSE")
        canvas.title("Tuning the kernel model")
        return
    chosen = [
        tuning.Scores(
            one.name if one.kind == "strength" else f"{one.kind} in {one.name}", one.values, one.scores,
            one.errors, one.chosen, one.kind == "strength", one.rule != "minimum",
        )
        for one in found.curves
    ]  # fmt: skip
    tuning.scores(canvas, chosen, found.score)
    canvas.title(f"{found.folds}-fold cross-validation")


def _only(result: Any, kinds: tuple[str, ...], picture: str, what: str) -> None:
    if isinstance(result, Mapping) or result.kind not in kinds:
        raise OptionError(f'The picture "{picture}" is for {what}. Plot such a result, or use kind="fit".')


PICTURES: dict[str, Callable[..., None]] = {
    "fit": fit,
    "diagnostics": partial(diagnostic, list(DIAGNOSTICS)),
    **{name: partial(diagnostic, [name]) for name in DIAGNOSTICS},
    "coefficients": estimates,
    "descent": descent,
    "path": path,
    "selection": selection,
}
