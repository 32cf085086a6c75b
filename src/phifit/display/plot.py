"""`phifit.plot`, and pictures saved to files. Matplotlib is imported only when something is drawn."""

import re
from collections.abc import Mapping, Sequence
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phifit.display.displayable import Displayable, Shown
from phifit.errors import OptionError, quoted, suggestion
from phifit.files import replacing

if TYPE_CHECKING:
    from phifit.display.plots.canvas import Canvas

KINDS = (
    "fit", "diagnostics", "residuals", "qq", "scale-location", "leverage", "coefficients", "descent", "path",
    "selection",
)  # fmt: skip
FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
DOTS_PER_INCH = 150


def plot(result: Shown | Sequence[Displayable], kind: str = "fit", *, ax: Any = None, **options: Any) -> Any:
    """Draw a result, or several in one picture. Returns the Axes of a single panel, or else the Figure.

    Args:
        result: Whatever a fitting function or `load` returned; or a list of fits, or a dict of them by label.
        kind: `"fit"`; `"diagnostics"`, or one of its panels, `"residuals"`, `"qq"`, `"scale-location"` and
            `"leverage"`; `"coefficients"`; `"descent"`; `"path"`; or `"selection"`.
        ax: Matplotlib axes to draw on, one for each panel. Without it, a new pyplot figure is made.
        **options: For `"fit"`: `x`, the input or inputs to plot against; `by`, a category to colour by;
            `band`, which is `"confidence"`, `"prediction"` or None, and its `level`; `data=False` for the
            curve alone; `limits`, a dict of (low, high) by input; and `log`, whether the x axis is
            logarithmic, as it is by default for a dose response. For it and the diagnostics:
            `outliers`, whether to find and mark them; and `response`, the column of a y that has several.
            For `"coefficients"`: `terms` and `level`. For `"path"`: `terms` and `strengths`.

    Examples:
        >>> import phifit
        >>> fits = [phifit.fit("y ~ x", phifit.example("lecture"), loss=loss) for loss in ("l2", "l1")]
        >>> [line.get_label() for line in plot(fits).lines]
        ['l2 (least squares)', 'l1 (least absolute)']
    """
    from phifit.display.plots.canvas import Canvas

    canvas = Canvas(ax, shown=True)
    try:
        _draw(canvas, result, kind, **options)
    except BaseException:
        canvas.discard()
        raise
    return canvas.axes[0] if len(canvas.axes) == 1 else canvas.figure


def save_plot(
    result: Shown | Sequence[Displayable], path: str | PathLike[str], kind: str = "fit", **options: Any
) -> None:
    """Write a picture in the format that the suffix names. The file is complete, or else untouched."""
    from phifit.display.plots.canvas import Canvas

    if (suffix := Path(path).suffix.lower().removeprefix(".")) not in FORMATS:
        advice = f'"{path}" does not name a picture format. End it in .{", .".join(FORMATS)}.'
        raise OptionError("unknown_format", advice)
    canvas = Canvas()
    _draw(canvas, result, kind, **options)
    with replacing(path) as draft:
        canvas.figure.savefig(draft, format=suffix, dpi=DOTS_PER_INCH)


def _draw(canvas: "Canvas", result: object, kind: str, **options: Any) -> None:
    """Draw on a `Canvas`, once the kind and its options are known to exist."""
    from phifit.display.pictures import PICTURES

    if kind not in KINDS:
        raise OptionError(
            "no_picture", f'There is no picture "{kind}". {suggestion(str(kind), KINDS, "pictures")}'
        )
    known = list(signature(PICTURES[kind]).parameters)[2:]
    if unknown := [name for name in options if name not in known]:
        hint = suggestion(unknown[0], known, "options") if known else "It has none."
        raise OptionError("bad_option", f'The picture "{kind}" has no option {quoted(unknown)}. {hint}')
    PICTURES[kind](canvas, _labelled(result), **options)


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
