"""Where pictures are drawn, and the look that they share. Matplotlib's settings are read but never set."""

import re
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phifit.arrays import Floats
from phifit.display.formatting import plain, shortened
from phifit.display.plot_options import WIDTHS, PlotOptions
from phifit.display.plots import labels
from phifit.display.plots.labels import font
from phifit.display.plots.sample import Points
from phifit.errors import OptionError

#: Okabe and Ito's colours, which stay apart under the common colour blindnesses, and Tol's wine for yellow.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#882255", "#000000")
FLAG, GREY = "#D55E00", "#6B7280"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vP*X"
LONGEST_LABEL, LONGEST_TITLE = 36, 60
SINGLE, PANEL, PANELS_ACROSS = (6.4, 4.2), (4.2, 3.2), 3
#: The size of type in a figure for print, in points; and the least width of a panel there, in inches.
PRINT_TYPE, PRINT_PANEL = 8.0, 2.3
#: The height of a panel of residuals, beside that of the fit above it.
STRIP = 0.36
#: Points above which a vector file holds them as an image.
VECTOR_POINTS = 500
_QUOTED_NAME = re.compile(r"(?<![\w`])`((?:[^`]|``)+)`(?![\w`])")


class Picture(Figure):
    """A figure that a notebook shows once, also when it is the value of a cell."""

    def _repr_html_(self) -> Any:
        # The inline backend shows every figure that is still open when the cell ends.
        if self.canvas.manager is not None and "inline" in matplotlib.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)
        return super()._repr_html_()


class Canvas:
    """Hands out the caller's axes, or those of a new figure, which pyplot knows of if it is `shown`."""

    def __init__(
        self,
        ax: Any = None,
        options: PlotOptions = PlotOptions(),  # noqa: B008
        *,
        shown: bool = False,
        size: tuple[float, float] = SINGLE,
    ) -> None:
        self.given: list[Any] = [] if ax is None else list(np.ravel(np.array(ax, dtype=object)))
        if ax is not None and not (self.given and all(isinstance(one, Axes) for one in self.given)):
            raise OptionError(
                "bad_option", f"ax is a {type(ax).__name__}. Give Matplotlib axes, as from plt.subplots()."
            )
        if self.given and options.size is not None:
            raise OptionError("bad_option", "size is for a new figure, but ax has its own. Give only one.")
        self.options, self.shown, self.size = options, shown, size
        self.axes: list[Any] = []
        #: The panel of residuals under each of the `axes`, if they have them.
        self.strips: list[Any] = []
        self._legends: dict[Any, labels.Key] = {}
        self._title = ""

    def panels(
        self, count: int, *, height: float | None = None, projection: str | None = None, share_y: bool = False
    ) -> list[Any]:
        """`height` is in inches, for a single panel."""
        total = count * (1 + self.options.residuals)
        if self.given and len(self.given) != total:
            raise OptionError(
                "bad_option",
                f"This picture has {total} panel{'s' * (total > 1)}, but ax holds {len(self.given)}. "
                "Give axes for each, or leave ax out.",
            )
        every = self.given or self._new_panels(count, height, projection)
        self.axes, self.strips = every[:count], every[count:]
        for row in (self.axes, self.strips) if share_y and not self.given else ():
            for ax in row[1:]:
                ax.sharey(row[0])
        return self.axes

    def panel(self, **layout: Any) -> Any:
        return self.panels(1, **layout)[0]

    def discard(self) -> None:
        """Close a figure that an error left half drawn, so that no notebook shows it."""
        if self.shown and self.axes and not self.given:
            from matplotlib import pyplot

            pyplot.close(self.figure)

    def title(self, text: str, remark: str = "") -> None:
        """The picture's name, unless the caller has given one."""
        text = shortened(_unquoted(text), 2 * LONGEST_TITLE)  # unlike a label, it wraps
        self._title = text + (f"\n({remark})" if remark else "")

    def legend(self, ax: Axes, heading: str | None = None, place: str = "") -> None:
        """A legend of whatever has a label, if anything has."""
        handles, names = ax.get_legend_handles_labels()
        if self.options.legend and (entries := dict(zip(names, handles, strict=True))):
            self._legends[ax] = labels.Key(entries, heading and literal(heading), place)

    def finish(self) -> None:
        """Write the titles, and place the labels. The caller's figure and titles are left as they are."""
        asked, first = self.options, self.axes[0]
        for ax in self.strips or self.axes if asked.xlabel is not None else ():
            ax.set_xlabel(verbatim(asked.xlabel))
        for ax in self.axes if asked.ylabel is not None else ():
            ax.set_ylabel(verbatim(asked.ylabel) if ax.get_ylabel() else "")
        title = self._title if asked.title is None else asked.title
        if len(self.axes) > 1 and not self.given:
            if title:
                size = font(first, 1.1)
                self.figure.suptitle(_wrapped(title, self.figure.get_figwidth() * 70, size), fontsize=size)
        elif asked.title is not None or (len(self.axes) == 1 and not first.get_title()):
            room = first.bbox.width * 72 / first.figure.dpi
            first.set_title(_wrapped(title, 1.05 * room, font(first)), fontsize=font(first))
        # Small panels lose much to their axes' names, and labels must know how much. A remark that goes
        # below one panel takes room from all, so those that stayed inside are judged again.
        if asked.size is not None:
            self.figure.get_layout_engine().execute(self.figure)
        while labels.make_room(self.axes + self.strips) and self.axes[1:] and not self.given:
            self.figure.get_layout_engine().execute(self.figure)
        labels.arrange(self.axes + self.strips, self._legends, own=not self.given)

    @property
    def figure(self) -> Any:
        return self.axes[0].figure

    def _new_panels(self, count: int, height: float | None, projection: str | None) -> list[Any]:
        across, size = self._shape(count, height)
        down, strips = -(-count // across), self.options.residuals
        if self.shown:
            from matplotlib import pyplot

            figure = pyplot.figure(FigureClass=Picture, figsize=size, layout="constrained")
        else:
            figure = Picture(figsize=size, layout="constrained")
        ratios = [1, STRIP][: 1 + strips]
        grid = figure.add_gridspec(down * len(ratios), across, height_ratios=ratios * down)
        cells = [(at // across * len(ratios), at % across) for at in range(count)]
        axes = [figure.add_subplot(grid[cell], projection=projection) for cell in cells]
        for ax, (row, column) in zip(axes[:count], cells, strict=True) if strips else ():
            axes.append(figure.add_subplot(grid[row + 1, column], sharex=ax))
        for ax in axes:
            if projection is None:
                ax.spines[["top", "right"]].set_visible(False)
                ax.set_axisbelow(True)
            if self.options.size is not None and (size[0] <= WIDTHS["page"]):
                _for_print(ax)
            elif projection is None:
                ax.grid(alpha=0.25, linewidth=0.6)
        return axes

    def _shape(self, count: int, height: float | None) -> tuple[int, tuple[float, float]]:
        """The panels in a row, and the figure's inches."""
        asked, taller = self.options.size, 1 + 0.8 * STRIP * self.options.residuals
        across = 2 if count == 4 else min(count, PANELS_ACROSS)
        if asked is None:
            down = -(-count // across)
            size = self.size if count == 1 else (PANEL[0] * across, PANEL[1] * down + 0.4)
            return across, (size[0], height or size[1] * taller)
        if not isinstance(asked, str):
            # The arrangement whose panels come nearest to the usual shape.
            shapes = {k: asked[0] / k / (asked[1] / -(-count // k)) for k in range(1, count + 1)}
            return min(shapes, key=lambda k: abs(np.log(shapes[k] * taller / 1.3))), (asked[0], asked[1])
        width = WIDTHS[asked]
        across = min(across, max(int(width / PRINT_PANEL), 1 + (count > 3)))
        down = -(-count // across)
        each = min(0.76 * width / across, 4.0) if count == 1 else np.clip(0.7 * width / across, 1.7, 2.0)
        return across, (width, 0.8 * height if height else each * taller * down + 0.2 * (count > 1))


def _for_print(ax: Any) -> None:
    ax.tick_params(labelsize=PRINT_TYPE - 1, length=2.5, width=0.6, pad=2)
    ax.tick_params(which="minor", length=1.4, width=0.4)
    ax.spines[:].set_linewidth(0.6)
    for axis in (getattr(ax, f"{name}axis") for name in ("xyz" if ax.name == "3d" else "xy")):
        axis.label.set_fontsize(PRINT_TYPE)
        axis.get_offset_text().set_fontsize(PRINT_TYPE - 1)


def _wrapped(text: str, room: float, size: float) -> str:
    """Text in lines of even length, none wider than `room` points."""
    lines = []
    for line in map(plain, text.split("\n")):
        # No letter is wider than its size, so a short line needs no measuring.
        parts = 1 if len(line) * size < room else int(labels.text_width(line, size) // room) + 1
        lines += textwrap.wrap(line, len(line) // parts + 6, break_on_hyphens=False) if parts > 1 else [line]
    return verbatim("\n".join(lines))


def verbatim(text: str | None) -> str:
    """The caller's own words, whole and in their own lines."""
    return "\n".join(plain(line).replace("$", r"\$") for line in (text or "").split("\n"))


def _unquoted(text: object) -> str:
    """Without the backticks that a formula needs around a name."""
    return _QUOTED_NAME.sub(lambda name: name[1].replace("``", "`"), plain(text))


def literal(text: object, limit: int = LONGEST_LABEL) -> str:
    """Text that Matplotlib shows as it is: it would typeset `$...$`, and hide a leading `_` from legends."""
    text = shortened(_unquoted(text), limit).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(literal(x, LONGEST_TITLE))
    ax.set_ylabel(literal(y))


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def weight(ax: Axes) -> float:
    """Marks and lines grow with the type, and are 1 at its usual size."""
    return font(ax) / 10


def dots(ax: Axes, count: int) -> dict[str, Any]:
    """The look of a cloud of `count` points: the more there are, the smaller and fainter."""
    thinning = max(count / 50, 1.0)
    size, alpha = max(26 / thinning**0.4, 5.0) * weight(ax) ** 3, max(0.8 / thinning**0.2, 0.3)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > VECTOR_POINTS}


def rings(ax: Axes, count: int) -> dict[str, Any]:
    """The look of the marks around `count` flagged points, which differ in shape as well as colour."""
    size, line = np.array((90, 1.3) if count <= 30 else (22, 0.6)) * weight(ax) ** np.array([3, 2])
    return {"s": size, "linewidths": line, "facecolors": "none", "edgecolors": FLAG, "zorder": 3}


def cloud(ax: Axes, drawn: Floats, points: Points, label: str = "", **look: Any) -> None:
    """The points at their places (axes × rows), with rings around those that are flagged."""
    ax.scatter(*drawn, zorder=2, **dots(ax, points.size) | look)
    if (flagged := points.flagged).any():
        ax.scatter(*drawn[:, flagged], label=label, **rings(ax, points.outliers))


def caption(ax: Axes, *remarks: str, below: bool = False) -> None:
    """Remarks a line each, in a free corner or else `below` the panel."""
    if text := "\n".join(filter(None, remarks)):
        room = 0.85 * ax.bbox.width * 72 / ax.figure.dpi
        labels.remark(ax, _wrapped(text, room, font(ax, labels.TINY)), below, color=GREY)
