"""Where pictures are drawn, and the look that they share. Matplotlib's settings are read but never set."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phifit.display.formatting import plain, shortened
from phifit.errors import OptionError

#: Okabe and Ito's colours, which stay apart under the common colour blindnesses, and Tol's wine for yellow.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#882255", "#000000")
FLAG, GREY = "#D55E00", "#6B7280"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
DASHES = ("-", "--", "-.", ":")
LONGEST_LABEL, LONGEST_TITLE = 36, 60
SINGLE, PANEL, PANELS_ACROSS = (6.4, 4.2), (4.2, 3.2), 3
#: Points above which a vector file holds them as an image.
VECTOR_POINTS = 500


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

    def __init__(self, ax: Any = None, *, shown: bool = False, size: tuple[float, float] = SINGLE) -> None:
        self.given: list[Any] = [] if ax is None else list(np.ravel(np.array(ax, dtype=object)))
        if ax is not None and not (self.given and all(isinstance(one, Axes) for one in self.given)):
            raise OptionError(
                "bad_option", f"ax is a {type(ax).__name__}. Give Matplotlib axes, as from plt.subplots()."
            )
        self.shown, self.size = shown, size
        self.axes: list[Any] = []

    def panels(
        self, count: int, *, height: float | None = None, projection: str | None = None, share_y: bool = False
    ) -> list[Any]:
        if self.given and len(self.given) != count:
            raise OptionError(
                "bad_option",
                f"This picture has {count} panel{'s' * (count > 1)}, but ax holds {len(self.given)}. "
                "Give axes for each, or leave ax out.",
            )
        self.axes = self.given or self._new_panels(count, height, projection)
        for ax in self.axes[1:] if share_y and not self.given else ():
            ax.sharey(self.axes[0])
        return self.axes

    def panel(self, **layout: Any) -> Any:
        return self.panels(1, **layout)[0]

    def discard(self) -> None:
        """Close a figure that an error left half drawn, so that no notebook shows it."""
        if self.shown and self.axes and not self.given:
            from matplotlib import pyplot

            pyplot.close(self.figure)

    def title(self, text: str, remark: str = "") -> None:
        """Name the picture. The caller's figure, and a title that they have set, are left as they are."""
        text = literal(text, LONGEST_TITLE) + (f"\n({remark})" if remark else "")
        if len(self.axes) > 1 and not self.given:
            self.figure.suptitle(text)
        elif len(self.axes) == 1 and not self.axes[0].get_title():
            self.axes[0].set_title(text, fontsize="medium")

    @property
    def figure(self) -> Any:
        return self.axes[0].figure

    def _new_panels(self, count: int, height: float | None, projection: str | None) -> list[Any]:
        across = 2 if count == 4 else min(count, PANELS_ACROSS)
        down = -(-count // across)
        size = self.size if count == 1 else (PANEL[0] * across, PANEL[1] * down + 0.4)
        layout: dict[str, Any] = {"figsize": (size[0], height or size[1]), "layout": "constrained"}
        if self.shown:
            from matplotlib import pyplot

            figure = pyplot.figure(FigureClass=Picture, **layout)
        else:
            figure = Picture(**layout)
        axes = [figure.add_subplot(down, across, at + 1, projection=projection) for at in range(count)]
        for ax in axes if projection is None else ():
            ax.spines[["top", "right"]].set_visible(False)
            ax.grid(alpha=0.25, linewidth=0.6)
            ax.set_axisbelow(True)
        return axes


def literal(text: object, limit: int = LONGEST_LABEL) -> str:
    """Text that Matplotlib shows as it is: it would typeset `$...$`, and hide a leading `_` from legends."""
    text = shortened(plain(text), limit).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(literal(x, LONGEST_TITLE))
    ax.set_ylabel(literal(y))


def legend(ax: Axes, title: str | None = None, **options: Any) -> None:
    """A legend of whatever has a label, if anything has."""
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        heading = None if title is None else literal(title)
        options = {
            "fontsize": "small",
            "title_fontsize": "small",
            "edgecolor": "0.85",
            "loc": "best",
        } | options
        ax.legend(entries.values(), entries, title=heading, **options)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dots(count: int) -> dict[str, Any]:
    """The look of a cloud of `count` points: the more there are, the smaller and fainter."""
    thinning = max(count / 50, 1.0)
    size, alpha = max(26 / thinning**0.4, 5.0), max(0.8 / thinning**0.2, 0.3)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > VECTOR_POINTS}


def rings(count: int) -> dict[str, Any]:
    """The look of the marks around `count` flagged points, which differ in shape as well as colour."""
    size, line = (90, 1.3) if count <= 30 else (22, 0.6)
    return {"s": size, "linewidths": line, "facecolors": "none", "edgecolors": FLAG, "zorder": 3}


def caption(ax: Axes, text: str) -> None:
    """A remark in the bottom right corner."""
    if text:
        place: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (0, 2), "textcoords": "offset points"}
        place["bbox"] = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        ax.annotate(
            literal(text, 90), (1, 0), ha="right", va="bottom", fontsize="x-small", color=GREY, **place
        )
