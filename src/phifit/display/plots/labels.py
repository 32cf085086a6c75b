"""Legends, remarks and the names of points, which go where they hide no curve.

Lengths are in printer's points from the axes' bottom left corner. Room is made when the picture is composed,
and places are settled when it is drawn, since only then are the size and the limits of the axes final.
"""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation

from phifit.arrays import Floats
from phifit.display.plots.edge import FAR

#: The share of the axes' labels' size that a legend has, and that remarks and names have.
SMALL, TINY = 0.85, 0.75
#: What it costs to hide a piece of a curve or of another label, a data point, and a piece of a band's edge.
CURVE, POINT, EDGE = 1e9, 1e4, 1.0
#: The step along a line at which it is looked for, and the clearance about a label.
STEP, CLEAR = 2.0, 3.0
#: The most of a panel's height that is given up to a legend.
HEADROOM = 0.35
#: The most columns of a legend; and the inches under which a figure has no room for one at its side.
MOST_COLUMNS, NARROW = 5, 5.0
#: The part of its present size that a panel is sure to keep when the figure is laid out.
SHRUNK = 0.93
_PLACES = {
    "upper left": (0, 1), "upper right": (1, 1), "lower right": (1, 0), "lower left": (0, 0),
    "upper center": (0.5, 1), "lower center": (0.5, 0), "center right": (1, 0.5), "center left": (0, 0.5),
}  # fmt: skip
_CORNERS = "lower right", "lower left", "upper right", "upper left"
_SIDES = (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)
_NAME, _REMARK, _LEGEND = "phifit-name", "phifit-remark", "phifit-legend"


class Key(NamedTuple):
    """A legend's handles by label, its heading, and any fixed place: "beside", "below" or a corner."""

    handles: dict[str, Any]
    heading: str | None
    place: str


def font(ax: Any, share: float = 1.0) -> float:
    return share * ax.xaxis.label.get_fontsize()


def text_width(text: str, size: float) -> float:
    return _width(text, FontProperties(size=size))


@lru_cache(256)
def _width(text: str, face: FontProperties) -> float:
    """Hinting widens small type a little."""
    measure = text_to_path.get_text_width_height_descent
    return 1.05 * max(measure(line, face, ismath=False)[0] if line else 0.0 for line in text.split("\n"))


def name_point(ax: Any, text: str, point: tuple[float, float], **look: Any) -> None:
    """Write beside a point, on whichever side is free; and not at all if none is."""
    place = {"xytext": (0, 0), "textcoords": "offset points", "ha": "center", "va": "center"}
    ax.annotate(text, point, fontsize=font(ax, TINY), gid=_NAME, in_layout=False, zorder=6, **place, **look)


def remark(ax: Any, text: str, below: bool = False, **look: Any) -> None:
    """Write in a corner. What an earlier picture wrote there stays, in the lines above."""
    for earlier in _texts(ax, _REMARK):
        text = "\n".join(dict.fromkeys(f"{earlier.get_text()}\n{text}".split("\n")))
        earlier.remove()
    place = {"xycoords": "axes fraction", "xytext": (0, 0), "textcoords": "offset points"}
    note = ax.annotate(text, (1, 0), fontsize=font(ax, TINY), gid=_REMARK, in_layout=False, **place, **look)
    _move(note, _CORNERS[0])
    if below:
        _put_below(note)


def make_room(axes: list[Any]) -> bool:
    """Free a corner for each remark, or put it below its panel. Says if any went there."""
    moved = False
    for ax in (ax for ax in axes if ax.name != "3d"):
        for note in _texts(ax, _REMARK):
            room, size = _Room(ax, SHRUNK), _size(note)
            if not (room.best(size, _CORNERS)[1] < POINT or room.make([size], ("lower", "upper"))[0]):
                _put_below(note)
                moved = True
    return moved


def arrange(axes: list[Any], keys: dict[Any, Key], own: bool) -> None:
    """Give each panel its legend. A figure that is our `own` can hold one too."""
    for ax in (ax for ax in axes if ax.name != "3d"):
        labelled = _texts(ax, _REMARK, _NAME) or ax in keys
        if labelled and not any(isinstance(one, _Settler) for one in ax.artists):
            ax.add_artist(_Settler(ax))
    for ax, key in keys.items():
        _add_legend(ax, key, own)


def _add_legend(ax: Any, key: Key, own: bool) -> None:
    """Inside where it hides nothing; else in room that is made for it; else outside."""
    (handles, heading, place), em = key, font(ax, SMALL)
    look: dict[str, Any] = {"fontsize": em, "title_fontsize": em, "title": heading, "edgecolor": "0.85"}
    look |= {"handlelength": 1.8, "handletextpad": 0.6, "labelspacing": 0.35, "columnspacing": 1.2}
    look |= {"fancybox": False, "borderpad": 0.35, "borderaxespad": CLEAR / em, "alignment": "left"}
    widths = np.array([text_width(label, em) + 2.4 * em for label in handles])
    sizes = []
    for columns in range(1, min(widths.size, MOST_COLUMNS) + 1):
        parts = np.array_split(widths, columns)
        across = max(sum(part.max() + 1.2 * em for part in parts) - 1.2 * em, text_width(heading or "", em))
        sizes.append(np.array([across, 1.4 * em * (parts[0].size + bool(heading))]) + 0.7 * em)
    if not place:
        # Room in one of several panels would be taken from all.
        place, look["ncols"] = _inside(ax, sizes, grow=len(ax.get_shared_y_axes().get_siblings(ax)) == 1)
    # Inside, a frame keeps its marks from passing for data.
    look["frameon"] = place in _PLACES
    entries = handles.values(), handles
    if place in _PLACES:
        ax.legend(*entries, loc=place, **look).set(gid=_LEGEND, in_layout=False)
    elif own and (place != "beside" or ax.figure.get_figwidth() < NARROW):
        look["ncols"] = max(sum(size[0] < 70 * ax.figure.get_figwidth() for size in sizes), 1)
        ax.figure.legend(*entries, loc="outside lower center", **look)
    elif place == "below":
        # Under the ticks and the axis's name, which take about this many lines.
        under = ax.transAxes + ScaledTranslation(0, -3.3 * font(ax) / 72, ax.figure.dpi_scale_trans)
        ax.legend(*entries, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=under, **look)
    else:
        ax.legend(*entries, loc="upper left", bbox_to_anchor=(1, 1), **look)


def _inside(ax: Any, sizes: list[Floats], grow: bool) -> tuple[str, int]:
    """A place for a legend that has these sizes in 1, 2, ... columns, and its columns; or no place."""
    room = _Room(ax, SHRUNK)
    for note in _texts(ax, _REMARK):
        room.taken.append(room.box(_size(note), room.best(_size(note), _CORNERS)[0]))
    sizes = [size for size in sizes if size[0] + 2 * CLEAR < room.size[0]]
    for columns, size in enumerate(sizes, 1):
        place, cost = room.best(size, tuple(_PLACES))
        if cost < POINT:
            return place, columns
    return room.make(sizes, ("upper", "lower")) if grow else ("", 1)


class _Room:
    """What is drawn in a panel, as dots that each have a cost."""

    def __init__(self, ax: Any, share: float = 1.0) -> None:
        # Asking for the limits brings them up to date.
        ax.get_xlim(), ax.get_ylim()
        self.ax, self.size = ax, share * ax.bbox.size * 72 / ax.figure.dpi
        self.taken: list[Floats] = []
        parts = [(self._along(line.get_transform(), line.get_xydata()), CURVE) for line in ax.lines]
        for one in ax.collections:
            if isinstance(one, PathCollection):
                parts.append((self.placed(ax.transData, np.asarray(one.get_offsets())), POINT))
            elif isinstance(one, PolyCollection | LineCollection) and (paths := one.get_paths()):
                joined = np.concatenate([part for path in paths for part in (path.vertices, [[np.nan] * 2])])
                cost = EDGE if isinstance(one, PolyCollection) else POINT
                parts.append((self._along(one.get_transform(), joined), cost))
        self.x, self.y = np.concatenate([np.empty((0, 2)), *(dots for dots, _ in parts)]).T
        self.costs = np.repeat([cost for _, cost in parts], [len(dots) for dots, _ in parts])

    def placed(self, transform: Any, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (transform.transform(values) - self.ax.bbox.p0) * (self.size / self.ax.bbox.size)

    def _along(self, transform: Any, vertices: Floats) -> Floats:
        corners = self.placed(transform, vertices).clip(-4 * self.size, 5 * self.size)
        steps = np.nan_to_num(np.hypot(*np.diff(corners, axis=0).T)) / STEP
        at = np.interp(np.arange(steps.sum()), np.append(0, steps.cumsum()), np.arange(steps.size + 1))
        first = np.minimum(at.astype(int), len(corners) - 2)
        between = corners[first] + (at - first)[:, None] * (corners[first + 1] - corners[first])
        return np.concatenate([corners, between])

    def box(self, size: Floats, place: str) -> Floats:
        """Its bottom left and top right corners."""
        start = CLEAR + (self.size - size - 2 * CLEAR) * _PLACES[place]
        return np.array([start, start + size])

    def cost(self, box: Floats, clear: float = CLEAR) -> float:
        (left, bottom), (right, top) = box[0] - clear, box[1] + clear
        under = (left < self.x) & (self.x < right) & (bottom < self.y) & (self.y < top)
        return self.costs[under].sum() + CURVE * self._clashes(box)

    def _clashes(self, box: Floats) -> int:
        return sum(bool((box[0] < other[1]).all() and (other[0] < box[1]).all()) for other in self.taken)

    def best(self, size: Floats, places: tuple[str, ...]) -> tuple[str, float]:
        return min(((place, self.cost(self.box(size, place))) for place in places), key=lambda pair: pair[1])

    def _needed(self, size: Floats, place: str) -> float:
        """The least factor on the vertical range that frees a corner."""
        heights = self.y if "upper" in place else self.size[1] - self.y
        box = self.box(size, place)
        under = (box[0, 0] - CLEAR < self.x) & (self.x < box[1, 0] + CLEAR)
        # More range would only uncover more of a curve that runs off the panel.
        if self.costs[under & (heights > self.size[1])].sum() >= CURVE or self._clashes(box):
            return np.inf
        under &= heights <= self.size[1]
        return heights[under].max(initial=0) / max(self.size[1] - size[1] - 3 * CLEAR, 1e-9)

    def make(self, sizes: list[Floats], sides: tuple[str, ...]) -> tuple[str, int]:
        """Extend the vertical axis, if not too far, until a corner holds one of the sizes: which, from 1.

        An end that has arrowheads stays, for they must be at the edge.
        """
        marks = {one.get_gid() for one in self.ax.collections}
        sides = tuple(side for side in sides if FAR + ("^" if side == "upper" else "v") not in marks)
        for side in sides if sizes and self.ax.get_autoscaley_on() else ():
            corners = product(enumerate(sizes, 1), (f"{side} left", f"{side} right"))
            factor, number, place = min((self._needed(size, at), k, at) for (k, size), at in corners)
            if factor < 1 / (1 - HEADROOM):
                self._extend(side, factor)
                return place, number
        return "", 1

    def _extend(self, side: str, factor: float) -> None:
        scale, margin = self.ax.yaxis.get_transform(), self.ax.margins()[1]
        near, far = scale.transform(np.array(self.ax.get_ylim()))[:: 1 if side == "upper" else -1]
        # The margin grows with the range, which moves the near end out a little too.
        inner = near + (far - near) * margin / (1 + 2 * margin)
        end = inner + (far - inner) * max(factor, 1) / (1 + margin) * 1.02
        self.ax.update_datalim([(0, scale.inverted().transform(np.array([end]))[0])], updatex=False)
        self.ax.autoscale_view(scalex=False)


class _Settler(Artist):
    """Drawn before all else, it moves the labels to where they hide least."""

    zorder = -np.inf

    def __init__(self, ax: Any) -> None:
        super().__init__()
        self.view, self.least = _view(ax), SHRUNK * ax.bbox.size / ax.figure.dpi
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        legend, notes, names = ax.get_legend(), _texts(ax, _REMARK), _texts(ax, _NAME)
        # A legend alone stays where it was put, while the panel is as it was.
        unchanged = self.view == _view(ax) and (ax.bbox.size >= self.least * ax.figure.dpi).all()
        if unchanged and not (notes or names):
            return
        room = _Room(ax)
        if legend is not None:
            box = (legend.get_window_extent(renderer).get_points() - ax.bbox.p0) * 72 / ax.figure.dpi
            if legend.get_gid() == _LEGEND and room.cost(box, 1) >= CURVE:
                legend.set_loc(place := room.best(box[1] - box[0], tuple(_PLACES))[0])
                box = room.box(box[1] - box[0], place)
            room.taken.append(box)
        for note in notes:
            _move(note, place := room.best(_size(note), _CORNERS)[0])
            room.taken.append(room.box(_size(note), place))
        for name in names:
            _settle(name, room)


def _view(ax: Any) -> tuple[Any, ...]:
    return ax.get_xlim(), ax.get_ylim(), ax.get_xscale(), ax.get_yscale(), len(ax.lines)


def _settle(name: Any, room: _Room) -> None:
    """No further from its point than a reader can pair them."""
    point, half = room.placed(room.ax.transData, np.array(name.xy, float)), _size(name) / 2
    found = []
    for gap, side in product((0.9, 1.3), np.array(_SIDES)):
        shift = side * (half + gap * name.get_fontsize() / np.hypot(*side))
        box = point + shift + np.array([-half, half])
        if (box[0] > CLEAR).all() and (box[1] < room.size).all() and (cost := room.cost(box, 3)) < 2 * POINT:
            found.append((cost // POINT, shift, box))
            if cost < POINT:
                break
    name.set_visible(bool(found))
    if found:
        _, shift, box = min(found, key=lambda one: one[0])
        name.xyann = tuple(shift)
        room.taken.append(box)


def _size(text: Any) -> Floats:
    words, em = text.get_text(), text.get_fontsize()
    return np.array([text_width(words, em), em * (1.2 * words.count("\n") + 1.05)])


def _move(note: Any, corner: str) -> None:
    (up, across), note.xy = corner.split(), _PLACES[corner]
    note.xyann = tuple(CLEAR * (1 - 2 * np.array(note.xy)))
    note.set(ha=across, va="top" if up == "upper" else "bottom")


def _put_below(note: Any) -> None:
    """Under the axis's name."""
    note.xycoords, note.xy, note.xyann = ("axes fraction", note.axes.xaxis.label), (1, 0), (0, -CLEAR)
    note.set(ha="right", va="top", gid=None, in_layout=True)


def _texts(ax: Any, *gids: str) -> list[Any]:
    return [text for text in ax.texts if text.get_gid() in gids]
