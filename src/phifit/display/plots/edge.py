"""Gross outliers are drawn at the edge of a panel, so that they do not flatten the rest of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.display.formatting import number

#: Distances are from the median. A value is gross if it is `GAP` times as far out as all nearer ones. That
#: can happen by chance to more than a `FEW` of the values, or to one of a `HANDFUL`, so those need a `GULF`.
GAP, GULF, FEW, HANDFUL = 7.0, 25.0, 0.1, 8
#: A heavy tail has no gap. If it is long, it is cut at this multiple of the distance that holds most.
TAIL = 2.0
#: Below this part of the largest distance, the others are rounding errors and have no pattern to show.
NEGLIGIBLE = 1e-9
#: How far the edge lies beyond the rest, as a part of their range.
MARGIN = 0.18
#: More arrowheads than this along an edge are drawn small.
CROWD = 20
#: With its marker, this names each set of arrowheads.
FAR = "phifit-far"
_HEADS = {"<": "◄", ">": "►", "v": "▼", "^": "▲"}

Ends = tuple[float, float]
OPEN: Ends = -np.inf, np.inf


def bulk(values: Floats, kept: Floats | float = np.nan, *, design: bool = False) -> Ends | None:
    """The range of `kept` and of the values that are not gross, or None if none is.

    Inputs may be skewed by `design`, so of those only a few beyond a gap count as gross.
    """
    values, kept = values[np.isfinite(values)], np.ravel(kept)[np.isfinite(np.ravel(kept))]
    if values.size < (HANDFUL if design else 4):
        return None
    distances = np.abs(values - (centre := np.median(values)))
    reach = np.maximum(np.sort(distances), np.abs(kept - centre).max(initial=0))
    beyond, few = np.arange(values.size - 1, 0, -1), max(int(FEW * values.size), values.size >= HANDFUL)
    gaps = reach[1:] > np.where(beyond <= few, GAP, GULF) * reach[:-1]
    gaps &= (reach[:-1] > NEGLIGIBLE * reach[1:]) & (beyond <= (few if design else 0.45 * values.size))
    inner = reach[: gaps.argmax() + 1] if gaps.any() else reach
    fence = TAIL * inner[max(inner.size - few, 1) - 1]
    if design or not inner[-1] > GAP * fence / TAIL * 1.5 > NEGLIGIBLE * inner[-1]:
        fence = inner[-1]
    if fence == reach[-1]:
        return None
    rest = np.concatenate([values[distances <= fence], kept])
    return (rest.min(), rest.max()) if np.ptp(rest) else None


def edges(values: Floats, rest: Ends | None) -> Ends:
    """Where values beyond the `rest` are drawn. A side that has none is open."""
    if rest is None:
        return OPEN
    margin = MARGIN * (rest[1] - rest[0])
    low, high = rest[0] - margin, rest[1] + margin
    return low if (values < low).any() else -np.inf, high if (values > high).any() else np.inf


def mark(
    ax: Any, true: Floats, drawn: Floats, tint: str = "k", shown: Callable[[float], str] | None = None
) -> str:
    """Arrowheads on the points (axes × rows) that are drawn short of where they are; and a remark on them."""
    heads = ["<>"] * (len(true) - 1) + ["v^"]
    furthest = []
    for values, places, pair in zip(true, drawn, heads, strict=True):
        for far, head, extreme in (values < places, pair[0], np.min), (values > places, pair[1], np.max):
            if far.any():
                size = ax.xaxis.label.get_fontsize() ** 2 * (0.62 if far.sum() <= CROWD else 0.15)
                look = {"color": tint, "s": size, "linewidths": 0, "zorder": 5}
                ax.scatter(*drawn[:, far], marker=head, gid=FAR + head, **look)
                worded = (head in "<>" and shown) or _rounded
                furthest.append(f"{_HEADS[head]} to {worded(extreme(values[far]))}")
    return f"Off the scale: {', '.join(furthest)}" if furthest else ""


def _rounded(value: float) -> str:
    return number(value, 4).replace("-", "\N{MINUS SIGN}")
