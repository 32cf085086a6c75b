"""Several results in one picture."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.sample import Points
from phifit.display.plots.space import Input, Space
from phifit.errors import OptionError, quoted


class _Coded(Space):
    """A space whose rows go to `predict` as they are."""

    def new(self, matrix: Floats) -> Floats:
        return matrix


def overlaid(by_label: Mapping[str, PlotData]) -> PlotData:
    """The curves of all the parts, over the rows of all that have every input."""
    parts = list(by_label.values())
    if len(responses := dict.fromkeys(part.response for part in parts)) > 1:
        raise OptionError(
            "unlike_fits",
            f"The fits have different responses, {quoted(responses)}. Plot each on its own axes.",
        )
    space = _union(parts)
    labels = [
        name if len(part.labels) == 1 else f"{name} {label}"
        for name, part in by_label.items()
        for label in part.labels
    ]

    def predict(rows: Floats) -> Floats:
        return np.hstack([_within(part, part.curves, space, rows, len(part.labels)) for part in parts])

    whole = [part for part in parts if part.draw and len(part.space.inputs) == len(space.inputs)]
    draw = partial(_distinct_rows, whole, space) if whole else None
    title = parts[0].title if len({part.title for part in parts}) == 1 else "Fits compared"
    both = PlotData(space, parts[0].response, title, tuple(labels), predict, draw, ranges=_ranges(parts))
    incidental = frozenset.intersection(*(part.incidental for part in parts))
    return replace(both, incidental=incidental, transformed=parts[0].transformed, undo=parts[0].undo)


def side_by_side(by_label: Mapping[str, PlotData], by: str) -> PlotData:
    """The parts as one, with a category `by` that says which of these a row belongs to."""
    parts = list(by_label.values())
    inner = _union(parts)
    by = f"{by} (group)" if by in inner.names else by

    def each(function: Callable[[PlotData, Floats], Floats], width: int, rows: Floats) -> Floats:
        values = np.full((len(rows), width), np.nan)
        for code, part in enumerate(parts):
            mine = rows[:, -1] == code
            values[mine] = _within(part, partial(function, part), inner, rows[mine, :-1], width)
        return values

    def band(rows: Floats, kind: str, level: float) -> Floats:
        return each(lambda part, own: part.limits(own, kind, level), 2, rows)

    def draw() -> Points:
        samples = [_recoded_points(part, inner) for part in parts]
        codes = np.repeat(np.arange(len(parts)), [points.size for points in samples])
        points = _joined(samples)
        return points._replace(inputs=np.column_stack([points.inputs, codes]))

    return replace(
        parts[0],
        space=_Coded((*inner.inputs, Input(by, "label", tuple(by_label)))),
        predict=partial(each, PlotData.curves, 1),
        draw=draw if all(part.draw for part in parts) else None,
        band=band,
        band_kinds=tuple(
            kind for kind in parts[0].band_kinds if all(kind in part.band_kinds for part in parts)
        ),
        ranges=_ranges(parts),
        by=by,
    )


def _union(parts: Sequence[PlotData]) -> Space:
    inputs: dict[str, Input] = {}
    for column in (column for part in parts for column in part.space.inputs):
        known = inputs.setdefault(column.name, column)
        if (known.kind == "label") != (column.kind == "label") or bool(known.levels) != bool(column.levels):
            raise OptionError(
                "unlike_fits",
                f'"{column.name}" is a category in one fit and a number in another. Plot them apart.',
            )
        if (known.kind == "date") != (column.kind == "date"):
            raise OptionError(
                "unlike_fits", f'"{column.name}" is a date in one fit and not in another. Plot them apart.'
            )
        inputs[column.name] = known._replace(
            levels=tuple(dict.fromkeys(known.levels + column.levels)),
            log_ratio=max(known.log_ratio, column.log_ratio),
        )
    return _Coded(tuple(inputs.values()))


def _ranges(parts: Sequence[PlotData]) -> dict[str, tuple[float, float]]:
    ends: dict[str, list[float]] = {}
    for part in parts:
        for name, pair in part.ranges.items():
            ends.setdefault(name, []).extend(pair)
    return {name: (min(values), max(values)) for name, values in ends.items()}


def _recoded(rows: Floats, source: Space, target: Space) -> Floats:
    """The rows with the target's columns and codes; NaN for a level that it lacks."""
    positions = {name: at for at, name in enumerate(source.names)}
    out = rows[:, [positions[name] for name in target.names]]
    for at, column in enumerate(target.inputs):
        if column.levels:
            codes = {level: code for code, level in enumerate(column.levels)}
            moves = [codes.get(level, np.nan) for level in source.inputs[positions[column.name]].levels]
            out[:, at] = np.take(moves, out[:, at].astype(int))
    return out


def _within(
    part: PlotData, function: Callable[[Floats], Floats], space: Space, rows: Floats, width: int
) -> Floats:
    """`function` of the rows that `part` knows, and NaN for the others."""
    own, values = _recoded(rows, space, part.space), np.full((len(rows), width), np.nan)
    if (known := ~np.isnan(own).any(axis=1)).any():
        values[known] = function(own[known])
    return values


def _recoded_points(part: PlotData, space: Space) -> Points:
    return part.rows()._replace(inputs=_recoded(part.rows().inputs, part.space, space))


def _joined(samples: Sequence[Points]) -> Points:
    """Draws are rescaled to a common share, so that each sample keeps its random rows."""
    share = min(points.share for points in samples)
    parts: list[dict[str, Any]] = [
        {**points.figures, "draw": points.figures["draw"] * share / points.share}
        | ({"outlier": points.flagged} if any(one.searched for one in samples) else {})
        for points in samples
    ]
    figures = {
        name: np.concatenate([part[name] for part in parts])
        for name in parts[0]
        if all(name in part for part in parts)
    }
    total, outliers = sum(points.total for points in samples), sum(points.outliers for points in samples)
    return Points(np.concatenate([points.inputs for points in samples]), figures, share, total, outliers)


def _distinct_rows(parts: Sequence[PlotData], space: Space) -> Points:
    """The rows of all the parts, with those that they share only once."""
    samples = sorted(
        (_recoded_points(part, space) for part in parts), key=lambda points: -points.flagged.sum()
    )
    points = _joined(samples)
    keys = np.column_stack([points.figures["row"], points.figures["y"], points.inputs])
    first = np.sort(np.unique(keys, axis=0, return_index=True)[1])
    return points.take(first)._replace(total=max(one.total for one in samples))
