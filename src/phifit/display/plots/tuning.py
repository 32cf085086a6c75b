"""Pictures of how an answer was found: the scores behind `auto`, and the steps of a descent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from phifit.arrays import Floats
from phifit.display.plots.canvas import COLOURS, FLAG, GUIDE, Canvas, caption, legend, name_axes
from phifit.display.plots.sample import sample
from phifit.display.plots.space import Space
from phifit.rows.block import Block

if TYPE_CHECKING:
    from phifit.results.fit import Fit

#: Scores that span more than this ratio go on a logarithmic axis, or the minimum would be a flat line.
WIDE_SCORES = 8
#: Scores this many times the best are off the top of the picture.
HOPELESS = 1000
STEPS, CONTOURS, MARKED_STEPS = 81, 12, 60


class Scores(NamedTuple):
    name: str
    values: Sequence[float]
    scores: Sequence[float]
    errors: Sequence[float] | None
    chosen: float
    logarithmic: bool
    #: Whether the choice is the simplest model within one standard error of the best.
    lenient: bool = False


def scores(canvas: Canvas, curves: Sequence[Scores], measure: str) -> None:
    """A panel for each thing that was chosen."""
    for ax, curve in zip(canvas.panels(len(curves)), curves, strict=True):
        score = np.array(curve.scores)
        ax.plot(curve.values, score, color=COLOURS[0], marker="o" if score.size < 30 else "", markersize=4)
        if score.min() > 0 and score.max() > WIDE_SCORES * score.min():
            ax.set_yscale("log")
        if curve.errors is not None:
            error, best = np.array(curve.errors), score.argmin()
            low = np.maximum(score - error, score.min() / 2) if ax.get_yscale() == "log" else score - error
            look = {"color": COLOURS[0], "alpha": 0.2, "linewidth": 0}
            ax.fill_between(curve.values, low, score + error, label="± 1 standard error", **look)
            if curve.lenient:
                ax.axhline(score[best] + error[best], label="best + 1 standard error", **GUIDE)
        if 0 < HOPELESS * score.min() < score.max():
            ax.set_ylim(score.min() / 2, HOPELESS * score.min())
        ax.axvline(curve.chosen, color=FLAG, linewidth=1.4, label=f"chosen: {curve.chosen:.4g}")
        if curve.logarithmic:
            ax.set_xscale("log")
        else:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        name_axes(ax, curve.name, measure)
        legend(ax)


def descent(canvas: Canvas, fit: "Fit") -> None:
    """The steps over the contours of the loss, for the two coefficients that matter most to it.

    The other coefficients are held at their last values. With only one, the loss is a curve.
    """
    assert fit.solution.history is not None
    history, valley = np.nan_to_num(fit.solution.history), _Valley(fit)
    travel = np.ptp(history, axis=0) * np.linalg.norm(valley.phi, axis=0)
    pair = np.sort(np.argsort(-travel, kind="stable")[:2])
    ax, steps = canvas.panel(), history[:, pair]
    grids = [_around(values) for values in steps.T]
    if pair.size == 1:
        ax.plot(grids[0], valley.heights(pair, grids[0][:, None]), color=COLOURS[0])
        steps = np.column_stack([steps, valley.heights(pair, steps)])
    else:
        heights = np.array(
            [valley.heights(pair, np.column_stack([grids[0], np.full(STEPS, at)])) for at in grids[1]]
        )
        # Even steps in the square root give evenly spaced rings around a quadratic's minimum.
        levels = heights.min() + np.ptp(heights) * np.linspace(0.03, 1, CONTOURS) ** 2
        if (np.diff(levels) > 0).all():
            ax.contour(*grids, heights, levels, colors=COLOURS[0], linewidths=0.7, alpha=0.6)
    ax.plot(*steps.T, color=FLAG, linewidth=1.4)
    ax.plot(*steps[:MARKED_STEPS].T, color=FLAG, linestyle="", marker=".", markersize=5)
    ax.plot(*steps[0], color="k", linestyle="", marker="o", fillstyle="none", markersize=8, label="start")
    ax.plot(*steps[-1], color="k", linestyle="", marker="*", markersize=11, label=f"step {len(steps) - 1:,}")
    name_axes(ax, fit.names[pair[0]], fit.names[pair[1]] if pair.size == 2 else "Loss")
    legend(ax)
    caption(ax, "" if fit.penalty is None else "contours of the loss without the penalty")
    canvas.title(f"Gradient descent: {fit.formula}" if fit.formula else "Gradient descent")


def _around(values: Floats) -> Floats:
    """A grid that holds the path, and some of the far side of its end."""
    reach = np.ptp(values) or abs(values[-1]) or 1.0
    low, high = min(values.min(), values[-1] - reach / 2), max(values.max(), values[-1] + reach / 2)
    return np.linspace(low - reach / 8, high + reach / 8, STEPS)


class _Valley:
    """The loss near the last step, on a sample of the rows."""

    def __init__(self, fit: "Fit") -> None:
        space = Space.of(fit.model.basis.design)
        points = sample(fit.data().problem.rows, space, _weights)
        points = points.take(np.flatnonzero(points.random))
        new, root = space.new(points.inputs), np.sqrt(points.figures["weight"])
        self.coef, self.counts = np.nan_to_num(fit.coef), points.figures["count"] / min(points.share, 1)
        self.phi = fit.design(new) * root[:, None]
        self.residuals = (points.figures["y"] - fit.predict(new)) * root
        self.bend = fit.loss.k * fit.scale if fit.loss.family == "huber" and fit.scale else np.inf  # type: ignore[attr-defined]

    def heights(self, columns: Any, values: Floats) -> Floats:
        """Σ r², growing only linearly past Huber's bend, for each row of `values` of those coefficients."""
        sizes = np.abs(self.residuals - (values - self.coef[columns]) @ self.phi[:, columns].T)
        inner = np.minimum(sizes, self.bend)
        return (inner * (2 * sizes - inner)) @ self.counts


def _weights(block: Block) -> dict[str, Floats]:
    return {"weight": np.ones(block.size) if block.weights is None else block.weights}
