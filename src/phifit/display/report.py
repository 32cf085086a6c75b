"""A result as one HTML page that needs nothing else: no scripts, and no files beside it."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.resources import files
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from jinja2 import Environment, StrictUndefined

from phifit.display import pictures
from phifit.display.displayable import Details, Displayable
from phifit.display.equations.write import STYLES
from phifit.display.formatting import counted, plain
from phifit.display.plot_options import LEVEL, PlotOptions
from phifit.display.plots import curves, diagnostics
from phifit.display.plots.canvas import Canvas
from phifit.display.plots.plot_data import PlotData
from phifit.display.summary import outline
from phifit.display.text.flagged import flagged_rows
from phifit.display.text.outline import Listing
from phifit.errors import OptionError, PhifitError
from phifit.files import replacing
from phifit.notes import Note
from phifit.version import __version__

#: The rows of a table, and the letters of an equation, past which a page is no longer for reading.
SHOWN_ROWS, LONGEST_EQUATION = 200, 4_000
#: Inches. Pictures are small beside their text, which then stays legible on a phone.
WIDE, NARROW = (6.0, 3.9), (4.2, 3.2)
_STYLE_NAMES = {"latex": "LaTeX", "sql": "SQL"}
_READINGS = {
    "residuals": "Look for an even cloud about zero. A bend is a shape that the model has missed.",
    "qq": "Normal errors follow the line. Ends that curl away are outliers or heavy tails.",
    "scale-location": "A level trend means equal spread. A slope means that it changes with the fit.",
    "leverage": "Rows far to the right have unusual inputs. If also far from zero, they steer the fit.",
}


class Image(NamedTuple):
    source: str
    description: str


def write_report(
    result: Displayable,
    path: str | PathLike[str],
    title: str | None = None,
    wording: Callable[[Note], str] = str,
    further: Sequence[Listing] = (),
) -> None:
    """Write the fit, its table, equation, flagged rows, diagnostics and notes (in this `wording`)."""
    check_report_path(path)
    page = report_html(result, title, wording, further)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def check_report_path(path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise OptionError(
            "bad_output",
            f'A report is a web page, so "{path}" would not open. End its name in .html; a browser can '
            "print it as a PDF.",
        )


def report_html(
    result: Displayable,
    title: str | None = None,
    wording: Callable[[Note], str] = str,
    further: Sequence[Listing] = (),
) -> str:
    """The page, as text."""
    summary, details = outline(result, SHOWN_ROWS, False, further).worded(wording), result.details()
    plotted = _plot_data(result)
    points = plotted.points if plotted else None
    searched = plotted and points is not None and points.searched and not plotted.remark
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(plain=plain, counted=counted)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(
        title=title or summary.formula or summary.title,
        summary=summary,
        fit=list(_fit_images(plotted)) if plotted else [],
        equations=_equations(details.equation) if details.equation else {},
        outliers=points.outliers if points and searched else None,
        flagged=plotted and flagged_rows(plotted, SHOWN_ROWS),
        flag_heading=plotted and plotted.flag_heading,
        caveats=list(map(wording, points.caveats)) if points and searched else (),
        unsearched=points is not None and not searched and details.single and details.flags,
        diagnostics=list(_diagnostic_images(details, plotted)) if plotted else [],
        details=list(_detail_images(result, details)),
        solution=details.solution,
        version=__version__,
    )


def _plot_data(result: Displayable) -> PlotData | None:
    """None for fits that share no axes, as those of y and of log(y) do not."""
    try:
        return result.plot_data()
    except PhifitError as error:
        if error.code != "unlike_fits":
            raise
        return None


def _fit_images(plotted: PlotData) -> Iterator[Image]:
    """One picture; or one for each input, since a page can rearrange those and cannot rearrange panels."""
    inputs = plotted.space.inputs
    if plotted.points is None and any(not one.levels and one.name not in plotted.ranges for one in inputs):
        return
    part = f", for {plotted.remark}" if plotted.remark else ""
    if not (names := curves.panel_inputs(plotted)):
        simple = len(inputs) < 2 and not plotted.weighted
        band = "prediction" if simple and "prediction" in plotted.band_kinds else "auto"
        draw = partial(curves.draw, plotted=plotted)
        yield _image(draw, WIDE, f"The fitted model of {plotted.response}{part}.", band=band)
    for name in names:
        draw = partial(curves.draw, plotted=plotted)
        held = "Points are adjusted to typical values of the inputs that are not shown."
        yield _image(draw, NARROW, f"The effect of {name}{part}. {held * (name == names[0])}".strip(), x=name)


def _diagnostic_images(details: Details, plotted: PlotData) -> Iterator[Image]:
    if details.single and (points := plotted.points) is not None:
        for name in diagnostics.available(points):
            draw = partial(diagnostics.draw, points=points, names=[name])
            yield _image(draw, NARROW, f"{diagnostics.TITLES[name]}. {_READINGS[name]}")


def _detail_images(result: Displayable, details: Details) -> Iterator[Image]:
    if details.selection:
        draw = partial(pictures.selection, result=result)
        yield _image(draw, NARROW, "The scores behind the automatic choice.")
    if details.training and details.solution and details.solution.history is not None:
        yield _image(partial(pictures.descent, result=result), NARROW, "The steps of gradient descent.")
    if details.by_key:
        key, table = details.by_key
        terms = table(LEVEL)["term"]
        names = list(dict.fromkeys(terms))
        for name in names[: curves.MOST_PANELS] if len(terms) > len(names) else ():
            draw = partial(pictures.estimates, result=result)
            yield _image(draw, NARROW, f"The coefficient of {name} for each {key.name}.", terms=[name])


def _equations(equation: Callable[..., Any]) -> dict[str, str]:
    """Each style in which the model can be written at a length that someone would copy."""
    equations = {}
    for style in STYLES:
        try:
            text = equation(style, rounded=True)
        except PhifitError:
            continue
        if len(text) <= LONGEST_EQUATION:
            equations[_STYLE_NAMES.get(style, style.title())] = "\n".join(map(plain, text.split("\n")))
    return equations


def _image(
    draw: Callable[[Canvas], None], size: tuple[float, float], description: str, **options: Any
) -> Image:
    """An SVG whose text the browser sets, so glyphs that Matplotlib's font lacks do not matter."""
    canvas, buffer = Canvas(None, PlotOptions(title="", **options), size=size), BytesIO()
    draw(canvas)
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "phifit"}):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas.finish()
        canvas.figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return Image(f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}", description)
