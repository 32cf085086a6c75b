"""The table of flagged rows, with the inputs by which a reader will recognise them."""

import numpy as np

from phifit.arrays import Floats
from phifit.data.days import date_text
from phifit.display.formatting import cells, count, measured
from phifit.display.plots.plot_data import PlotData
from phifit.display.plots.space import Input
from phifit.display.text.outline import ListedColumn, Listing
from phifit.notes import Note, Option

SHOWN_INPUTS = 3


def flagged_rows(plotted: PlotData, limit: int, caption: str = "") -> Listing | None:
    """In the order of the data. Where there are too many, the list holds the worst."""
    points = plotted.points
    if points is None or not points.outliers:
        return None
    worst = points.worst_flagged[:limit]
    shown = points.take(worst[np.argsort(points.figures["row"][worst])])
    figures, place = shown.figures, "line" if "line" in shown.figures else "row"
    inputs = list(zip(plotted.space.inputs, shown.inputs.T, strict=True))
    inputs.sort(key=lambda pair: pair[0].name != plotted.by)
    spread = float(np.median(np.abs(points.figures["residual"])))
    observed = figures.get("observed", figures["y"])
    columns = [
        ListedColumn(place, cells(figures[place])),
        *(_input_column(*pair) for pair in inputs[:SHOWN_INPUTS]),
        ListedColumn("observed" if "observed" in figures else plotted.response, cells(observed)),
        ListedColumn(plotted.fitted, [measured(value, spread) for value in figures["fitted"]]),
        ListedColumn("residual", [measured(value, spread) for value in figures["residual"]]),
    ]
    rest = points.outliers - shown.size
    more = Note(
        "more_flagged", f"… and {count(rest)} more in ", Option("outliers", "FILE", "outliers()"), "."
    )
    return Listing(columns, caption, more if rest else "")


def _input_column(column: Input, values: Floats) -> ListedColumn:
    if column.levels:
        return ListedColumn(column.name, [column.levels[int(code)] for code in values], text=True)
    spelt = list(map(date_text, values)) if column.kind == "date" else cells(values, 10)
    return ListedColumn(column.name, spelt)
