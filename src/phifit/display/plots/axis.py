"""An axis for an input: numbers, dates or categories."""

import math
from typing import Any

import numpy as np
from matplotlib import dates, ticker

from phifit.display.plots.canvas import LONGEST_TITLE, literal
from phifit.display.plots.labels import SMALL, font
from phifit.display.plots.scales import ZERO_GAP, Scale
from phifit.display.plots.space import Input

#: What fits side by side along an inch: slanted names, and letters.
NAMES_PER_INCH, LETTERS_PER_INCH = 5, 9
#: The decades above which a logarithmic axis has no ticks between its powers of ten.
MINOR_DECADES = 7


def set_scale(axis: Any, scale: Scale) -> None:
    """A logarithmic axis with a zero is linear in a short stretch down to that, and is drawn broken there."""
    if not scale.log:
        return
    ax, name = axis.axes, axis.axis_name
    if scale.zero:
        # Matplotlib stretches the linear part by 10/9.
        getattr(ax, f"set_{name}scale")("symlog", linthresh=scale.knee, linscale=0.9 * ZERO_GAP)
        mark_break(axis, scale)
    else:
        getattr(ax, f"set_{name}scale")("log")
    axis.set_major_locator(_LogTicks(scale.knee))
    # Minor ticks take a third of the time to draw, so a figure with a grid does without.
    gridded = axis.get_tick_params().get("gridOn")
    axis.set_minor_locator(ticker.NullLocator() if gridded else _LogTicks(scale.knee, minor=True))
    axis.set_major_formatter(_LogLabels())
    axis.set_minor_formatter(ticker.NullFormatter())


def mark_break(axis: Any, scale: Scale) -> None:
    """Between 0 and the logarithmic part of an axis."""
    ax, flat = axis.axes, axis.axis_name == "x"
    place = {
        "xy": (scale.knee / 2, 0) if flat else (0, scale.knee / 2),
        "xycoords": ("data", "axes fraction") if flat else ("axes fraction", "data"),
        "annotation_clip": True,
        "in_layout": False,
        "bbox": {"facecolor": ax.get_facecolor(), "linewidth": 0, "pad": 0},
    }
    ax.annotate("//", ha="center", va="center", rotation=0 if flat else 90, size=font(ax), **place)


class _LogTicks(ticker.Locator):
    """Powers of ten; with 2 and 5 where there is room; and round numbers on less than a decade."""

    def __init__(self, knee: float, minor: bool = False) -> None:
        self.knee, self.minor = knee, minor

    def __call__(self) -> Any:
        axis: Any = self.axis
        start, high = sorted(axis.get_view_interval())
        if not 0 < (low := max(start, self.knee)) < high:
            return []
        decades, room = math.log10(high / low), int(np.clip(axis.get_tick_space(), 4, 9))
        if decades < 1 and not self.knee:
            even = ticker.MaxNLocator(room - 1, steps=[1, 2, 5, 10])
            return [] if self.minor else even.tick_values(low, high)
        powers = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        if self.minor:
            multiples = list(range(1, 10)) if decades <= MINOR_DECADES else []
        else:
            multiples = [1, 2, 5] if 3 * decades <= room else [1, 3] if decades < 2.2 else [1]
            powers = powers[powers % math.ceil(decades / room) == 0]
        ticks = np.outer(10.0**powers, multiples).ravel()
        return [0.0] * bool(start <= 0 and not self.minor) + list(ticks[(low <= ticks) & (ticks <= high)])


class _LogLabels(ticker.Formatter):
    """Plain numbers while all are short, and else powers of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:.10g}"

    def format_ticks(self, values: Any) -> list[str]:
        if all(value == 0 or 1e-4 <= value < 1e6 for value in values):
            return list(map(self, values))
        parts = (f"{value:.8e}".split("e") for value in values)
        return [
            "$" + rf"{float(lead):g}{{\times}}" * (float(lead) != 1) + f"10^{{{int(power)}}}$"
            if float(lead)
            else "0"
            for lead, power in parts
        ]


def set_up(axis: Any, column: Input) -> None:
    """Name the axis and choose its ticks. Dates are days since 1970, as they are by default in Matplotlib."""
    axis.set_label_text(literal(column.name, LONGEST_TITLE))
    if column.levels:
        inches = axis.axes.bbox.width / axis.figure.dpi * 10 / font(axis.axes)
        step = math.ceil(len(column.levels) / (inches * NAMES_PER_INCH))
        labels = [literal(level, 18) for level in column.levels[::step]]
        tight = len(labels) * (1 + max(map(len, labels))) > inches * LETTERS_PER_INCH
        slanted = {"rotation": 55, "ha": "right", "rotation_mode": "anchor", "size": font(axis.axes, SMALL)}
        axis.set_ticks(np.arange(0, len(column.levels), step), labels, **slanted if tight else {})
        axis.grid(False)
    elif column.kind == "date":
        axis.axis_date("UTC")
        axis.set_major_locator(locator := dates.AutoDateLocator("UTC", minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC"))
    elif axis.axis_name == "x" and type(axis.get_major_locator()) is ticker.AutoLocator:
        # Steps of 2.5 add a digit to every label, which then run together in a narrow panel.
        axis.get_major_locator().set_params(steps=[1, 2, 5, 10])
