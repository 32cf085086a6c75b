"""Each kind of picture, drawn from a result. The canvas carries the options."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from phifit.display.displayable import Details, Displayable, Shown
from phifit.display.plot_options import LEVEL
from phifit.display.plots import coefficients, curves, diagnostics, tuning
from phifit.display.plots.canvas import Canvas
from phifit.display.plots.combine import overlaid
from phifit.display.plots.plot_data import PlotData, titled
from phifit.errors import DataError, OptionError
from phifit.notes import Option


def fit(canvas: Canvas, result: Shown) -> None:
    asked = canvas.options
    curves.draw(canvas, _plot_data(result, asked.outliers if asked.data else False, asked.response))


def _plot_data(result: Shown, outliers: bool | None, response: int | None) -> PlotData:
    if isinstance(result, Mapping):
        return overlaid({label: _plot_data(one, outliers, response) for label, one in result.items()})
    details = result.details()
    if response is not None and response not in range(details.responses):
        last = details.responses - 1
        raise OptionError("bad_option", f"response is {response!r}. Give a number from 0 to {last}.")
    if outliers and not details.flags:
        raise OptionError(
            "bad_option", "This result does not flag outliers. Leave outliers out, or plot a single fit."
        )
    return result.plot_data(outliers, response or 0)


def diagnostic(names: Sequence[str], canvas: Canvas, result: Shown) -> None:
    _single(result, "diagnostics")
    plotted = _plot_data(result, canvas.options.outliers, canvas.options.response)
    diagnostics.draw(canvas, plotted.rows(), names, plotted.title)


def estimates(canvas: Canvas, result: Shown) -> None:
    terms, level = canvas.options.terms, canvas.options.level or LEVEL
    results: Mapping[str, Displayable] = result if isinstance(result, Mapping) else {"": result}
    if rolling := rolling_details(result):
        drawn = {label: (x.by_key[0], x.by_key[1](level)) for label, x in rolling.items() if x.by_key}
        windows, *others = {x.windows for x in rolling.values()}
        return coefficients.over_time(canvas, drawn, terms, level, "rolling windows" if others else windows)
    tables: dict[str, coefficients.Estimates] = {}
    for label, one in results.items():
        details = one.details()
        if details.by_key and one is result:
            key, table = details.by_key
            return coefficients.by_key(canvas, table(level), key, terms, level)
        if details.estimates is None:
            raise _not_for("coefficients", "a model with terms" if one is result else "fits")
        tables |= {f"{label} {part}".strip(): each for part, each in details.estimates(level).items()}
    return coefficients.whiskers(canvas, tables, terms, level)


def rolling_details(result: Shown) -> dict[str, Details]:
    """The details of each result by label, if all are rolling fits."""
    results = result if isinstance(result, Mapping) else {"": result}
    found = {label: one.details() for label, one in results.items()}
    return found if all(details.windows for details in found.values()) else {}


def descent(canvas: Canvas, result: Shown) -> None:
    details = _single(result, "descent")
    if details.solution is None or details.solution.history is None:
        solver = Option("solver", "gd", "solver=GradientDescent()")
        steps = Option("iterations", text="iterations")
        advice = "This fit kept no steps. Fit with ", solver, " and a number of ", steps, " to plot them."
        raise OptionError("no_picture", *advice)
    if details.training is None:
        raise DataError("no_rows", "A saved model does not hold the rows that make the contours. Fit again.")
    tuning.descent(canvas, *details.training, details.solution.history)
    canvas.title(titled("Gradient descent", None if isinstance(result, Mapping) else result.formula))


def path(canvas: Canvas, result: Shown) -> None:
    if (along := _single(result, "path").path) is None:
        raise _not_for("path", "one penalised fit")
    coefficients.path(canvas, along(canvas.options.strengths), canvas.options.terms)


def selection(canvas: Canvas, result: Shown) -> None:
    if (found := _single(result, "selection").selection) is None:
        advice = "Nothing was chosen for this fit. Write auto for a degree or a size, or "
        raise OptionError("no_picture", advice, Option("strength", "auto"), ".")
    tuning.scores(canvas, found)


def _single(result: Shown, picture: str) -> Details:
    if isinstance(result, Mapping) or not (details := result.details()).single:
        raise _not_for(picture, "one fit or kernel model")
    return details


def _not_for(picture: str, what: str) -> OptionError:
    advice = f'The picture "{picture}" is for {what}. Plot such a result, or use '
    return OptionError("no_picture", advice, Option("plot_kind", "fit", 'kind="fit"'), ".", picture=picture)


PICTURES: dict[str, Callable[[Canvas, Shown], None]] = {
    "fit": fit,
    "diagnostics": partial(diagnostic, list(diagnostics.TITLES)),
    **{name: partial(diagnostic, [name]) for name in diagnostics.TITLES},
    "coefficients": estimates,
    "descent": descent,
    "path": path,
    "selection": selection,
}
