"""An axis for an input: numbers, dates or categories."""

import math
from typing import Any

import numpy as np
from matplotlib import dates, ticker

from phifit.display.plots.canvas import LONGEST_TITLE, literal
from phifit.display.plots.space import Input

#: What fits side by side along an inch: slanted names, and letters.
NAMES_PER_INCH, LETTERS_PER_INCH = 5, 9


def set_logarithmic(ax: Any, least: float, zero: bool) -> None:
    """A logarithmic x axis from `least` up. With `zero`, it is linear in a short stretch down to 0."""
    if not zero:
        ax.set_xscale("log")
    else:
        edge = 10.0 ** math.floor(math.log10(least))
        ax.set_xscale("symlog", linthresh=edge, linscale=0.6, subs=range(2, 10))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(1, 0.4)))


def set_up(axis: Any, column: Input) -> None:
    """Name the axis and choose its ticks. Dates are days since 1970, as they are by default in Matplotlib."""
    axis.set_label_text(literal(column.name, LONGEST_TITLE))
    if column.levels:
        inches = axis.axes.bbox.width / axis.figure.dpi
        step = math.ceil(len(column.levels) / (inches * NAMES_PER_INCH))
        labels = [literal(level, 18) for level in column.levels[::step]]
        tight = len(labels) * (1 + max(map(len, labels))) > inches * LETTERS_PER_INCH
        look = (
            {"rotation": 55, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"} if tight else {}
        )
        axis.set_ticks(np.arange(0, len(column.levels), step), labels, **look)
        axis.grid(False)
    elif column.kind == "date":
        axis.axis_date("UTC")
        axis.set_major_locator(locator := dates.AutoDateLocator("UTC", minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC"))
