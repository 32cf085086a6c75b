"""The options of a picture. Each flag is `--plot-` and the option's name in Python."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from phifit.cli.options import Switch, Text, flag, number_or_word, refuse_unused
from phifit.errors import OptionError

_picture = partial(flag, "Picture")
Texts = list[str] | None


@dataclass
class PlotFlags:
    plot: Annotated[Path | None, _picture("FILE", "Draw the fit, as .png, .svg or .pdf.")] = None
    plot_kind: Annotated[Text, _picture("WORD", "fit (default), diagnostics, coefficients, path, ...")] = None
    plot_size: Annotated[Text, _picture("SIZE", "column, page, or inches: 4x3.", offers="column page")] = None
    plot_title: Annotated[Text, _picture("TEXT", 'Or "" for none.')] = None
    plot_xlabel: Annotated[Text, _picture("TEXT", "The horizontal axis's name.")] = None
    plot_ylabel: Annotated[Text, _picture("TEXT", "The vertical axis's name.")] = None
    plot_log: Annotated[Text, _picture("AXES", "x, y, xy or none.", offers="x y xy none")] = None
    plot_band: Annotated[
        Text, _picture("KIND", "confidence, prediction or none.", offers="confidence prediction none")
    ] = None
    plot_level: Annotated[float | None, _picture("NUMBER", "Of the band. Default: 0.95.")] = None
    plot_residuals: Annotated[Switch, _picture("", "Add them under the fit.", "--plot-residuals")] = None
    plot_contour: Annotated[Switch, _picture("", "A map over two inputs.", "--plot-contour")] = None
    plot_outliers: Annotated[Switch, _picture("", "Ring them.")] = None
    plot_legend: Annotated[Switch, _picture("", "Default: on.")] = None
    plot_data: Annotated[Switch, _picture("", "Default: on.")] = None
    plot_back: Annotated[Switch, _picture("", "Undo the left side.")] = None
    plot_x: Annotated[Texts, _picture("COLUMN", "The input to plot against. Repeatable.")] = None
    plot_by: Annotated[Text, _picture("COLUMN", "A category to colour by.")] = None
    plot_limits: Annotated[Texts, _picture("RANGE", "Such as dose=0.1,30. Repeatable.")] = None
    plot_terms: Annotated[Texts, _picture("TERM", "For coefficients or a path. Repeatable.")] = None
    plot_strengths: Annotated[Text, _picture("NUMBERS", "For a path: 0.01,0.1,1.")] = None

    def picture(self) -> dict[str, Any]:
        """The options for `phifit.plot`, checked as far as they can be before the fit."""
        flags = {each.name: getattr(self, each.name) for each in fields(PlotFlags)[1:]}
        flags = {name: value for name, value in flags.items() if value not in (None, [])}
        if self.plot is None:
            refuse_unused(flags, flags, "without --plot")
            return {}
        from phifit.display.plot import format_of
        from phifit.display.plot_options import PlotOptions

        format_of(self.plot)
        options = {name.removeprefix("plot_"): _parsed(name, value) for name, value in flags.items()}
        kind = options.pop("kind", "fit")
        PlotOptions.of(kind, options)
        return options | {"kind": kind, "file": self.plot}


def _parsed(name: str, value: Any) -> Any:
    match name:
        case "plot_size":
            sides = tuple(map(number_or_word, value.replace(",", "x").split("x")))
            return sides if len(sides) == 2 else value
        case "plot_limits":
            return dict(map(_range, value))
        case "plot_strengths":
            return list(map(number_or_word, value.split(",")))
    return value


def _range(text: str) -> tuple[str, tuple[float | str, ...]]:
    name, _, ends = text.rpartition("=")
    if not name or ends.count(",") != 1:
        raise OptionError("bad_option", f'--plot-limits is "{text}". Give a name and two ends: dose=0.1,30.')
    return name.strip(), tuple(number_or_word(end.strip()) for end in ends.split(","))
