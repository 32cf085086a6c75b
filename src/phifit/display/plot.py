"""`phifit.plot`, and pictures saved to files. Matplotlib is imported only when something is drawn."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phifit.display.displayable import Displayable, Shown
from phifit.display.plot_options import PlotOptions
from phifit.errors import OptionError
from phifit.files import replacing

if TYPE_CHECKING:
    from phifit.display.plots.canvas import Canvas

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
#: Dots per inch for a screen, and for a figure with a `size`; which gets fewer rather than pass `MOST_DOTS`.
SCREEN_DPI, PRINT_DPI, MOST_DOTS = 150, 600, 4500


def plot(
    result: Shown | Sequence[Displayable],
    kind: str = "fit",
    *,
    ax: Any = None,
    file: str | PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Draw a result, or several in one picture. Returns the Axes of a single panel, or else the Figure.

    Args:
        result: Whatever a fitting function or `load` returned; or a list of fits, or a dict of them by label.
        kind: `"fit"`; `"diagnostics"`, or one of its panels, `"residuals"`, `"qq"`, `"scale-location"` and
            `"leverage"`; `"coefficients"`; `"descent"`; `"path"`; or `"selection"`.
            A rolling fit is drawn as its `"coefficients"` over time.
        ax: Matplotlib axes to draw on, one for each panel. Without it, a new pyplot figure is made.
        file: Write it there, without pyplot, as the suffix says: PDF, SVG, PNG, JPEG or WebP.
        **options: For every kind: `title`, `xlabel` and `ylabel`, with `""` for none; `legend=False`; and
            `size`, which is `"column"`, `"page"` or (width, height) in inches.
            For `"fit"`: `x`, the input or inputs to plot against; `by`, a category to colour by;
            `band`, which is `"confidence"`, `"prediction"` or None, and its `level`; `data=False` for the
            curve alone; `limits`, a dict of (low, high) by input or response; `log`, the logarithmic axes, as
            `"x"`, `"y"`, `"xy"` or False; `back`, whether to undo the left side's function; `residuals=True`
            for a panel of them underneath; and `contour=True` for a map over two inputs.
            For it and the diagnostics: `outliers`, whether to find and ring them; and `response`, the column
            of a y that has several.
            For `"coefficients"`: `terms` and `level`. For `"path"`: `terms` and `strengths`.

    Examples:
        >>> import phifit
        >>> fits = [phifit.fit("y ~ x", phifit.example("lecture"), loss=loss) for loss in ("l2", "l1")]
        >>> [line.get_label() for line in plot(fits).lines]
        ['l2 (least squares)', 'l1 (least absolute)']
    """
    from phifit.display.pictures import PICTURES, rolling_details
    from phifit.display.plots.canvas import Canvas

    if file is not None:
        format_of(file)
    shown = _labelled(result)
    if kind == "fit" and rolling_details(shown):
        kind = "coefficients"
    canvas = Canvas(ax, PlotOptions.of(kind, options), shown=file is None)
    try:
        PICTURES[kind](canvas, shown)
        canvas.finish()
    except BaseException:
        canvas.discard()
        raise
    if file is not None:
        _write(canvas, file)
    return canvas.axes[0] if len(canvas.axes + canvas.strips) == 1 else canvas.figure


def save_plot(
    result: Shown | Sequence[Displayable], path: str | PathLike[str], kind: str = "fit", **options: Any
) -> None:
    """`plot` with a `file`."""
    plot(result, kind, file=path, **options)


def format_of(path: str | PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower().removeprefix(".")) not in FORMATS:
        advice = f'"{path}" does not name a picture format. End it in .{", .".join(FORMATS)}.'
        raise OptionError("unknown_format", advice)
    return suffix


def _write(canvas: "Canvas", path: str | PathLike[str]) -> None:
    """The file is complete, or else untouched. Journals refuse Matplotlib's usual Type 3 fonts."""
    import matplotlib

    figure = canvas.figure.figure
    dpi = min(PRINT_DPI, MOST_DOTS // max(figure.get_size_inches()))
    with replacing(path) as draft, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, format=format_of(path), dpi=SCREEN_DPI if canvas.options.size is None else dpi)


def _labelled(given: object) -> Shown:
    """One result, or a dict of several by label."""
    if not isinstance(given, Mapping | list | tuple):
        return _checked(given)
    results = [_checked(one) for one in (given.values() if isinstance(given, Mapping) else given)]
    if not results:
        raise OptionError("not_a_result", "There is nothing to plot: no fits were given.")
    if isinstance(given, Mapping):
        return dict(zip(map(str, given), results, strict=True))
    return results[0] if len(results) == 1 else dict(zip(_labels(results), results, strict=True))


def _checked(result: object) -> Displayable:
    if not isinstance(result, Displayable):
        advice = f"A {type(result).__name__} cannot be plotted. Give a fit, or a list or dict of fits."
        raise OptionError("not_a_result", advice)
    return result


def _labels(results: Sequence[Displayable]) -> list[str]:
    """What sets each result apart from the others, and its number if nothing does."""
    traits = [trait for trait in zip(*map(_traits, results), strict=True) if len(set(trait)) > 1]
    for used in range(1, len(traits) + 1):
        labels = [", ".join(filter(None, words)) for words in zip(*traits[:used], strict=True)]
        if all(labels) and len(set(labels)) == len(labels):
            return labels
    return [f"fit {number + 1}" for number in range(len(results))]


def _traits(result: Displayable) -> tuple[str, ...]:
    method, *others = result.details().traits
    return method, re.split("[~=]", result.formula or "", maxsplit=1)[-1].strip(), *others
