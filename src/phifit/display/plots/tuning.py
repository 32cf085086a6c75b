"""Pictures of how an answer was found: the scores behind `auto`, and the steps of a descent."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from phifit.arrays import Floats, Ints
from phifit.display.plots.canvas import COLOURS, FLAG, GUIDE, Canvas, caption, name_axes
from phifit.display.plots.sample import sample
from phifit.display.plots.space import Space
from phifit.models.linear import LinearModel
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.tuning.record import Selection

#: Scores that span more than this ratio go on a logarithmic axis, or the minimum would be a flat line.
WIDE_SCORES = 8
#: Scores this many times the best are off the top of the picture.
HOPELESS = 1000
STEPS, CONTOURS, MARKED_STEPS = 81, 12, 60
#: Settings that are searched by ratios. The others are counts.
_SCALES = "strength", "bandwidth"


def scores(canvas: Canvas, selection: Selection) -> None:
    """A panel for each thing that was chosen."""
    for ax, curve in zip(canvas.panels(len(selection.curves)), selection.curves, strict=True):
        score = np.array(curve.scores)
        ax.plot(curve.values, score, color=COLOURS[0], marker="o" if score.size < 30 else "", markersize=4)
        if score.min() > 0 and score.max() > WIDE_SCORES * score.min():
            ax.set_yscale("log")
        if curve.errors:
            error, best = np.array(curve.errors), score.argmin()
            low = np.maximum(score - error, score.min() / 2) if ax.get_yscale() == "log" else score - error
            look = {"color": COLOURS[0], "alpha": 0.2, "linewidth": 0}
            ax.fill_between(curve.values, low, score + error, label="± 1 standard error", **look)
            if curve.rule != "minimum":
                ax.axhline(score[best] + error[best], label="best + 1 standard error", **GUIDE)
        if 0 < HOPELESS * score.min() < score.max():
            ax.set_ylim(score.min() / 2, HOPELESS * score.min())
        ax.axvline(curve.chosen, color=FLAG, linewidth=1.4, label=f"chosen: {curve.chosen:.4g}")
        if curve.kind in _SCALES:
            ax.set_xscale("log")
        else:
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        name = curve.name if curve.kind in _SCALES else f"{curve.kind} in {curve.name}"
        name_axes(ax, name, selection.criterion)
        canvas.legend(ax)
    canvas.title(f"{selection.folds}-fold cross-validation" if selection.folds else "Tuning the kernel model")


def descent(canvas: Canvas, problem: Problem, estimate: Estimate, history: Floats) -> None:
    """The steps over the contours of the loss, for the two coefficients that matter most to it.

    The other coefficients are held at their last values. With only one, the loss is a curve.
    """
    history, valley = np.nan_to_num(history), _Valley(problem, estimate)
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
    names = problem.rows.basis.design.names
    name_axes(ax, names[pair[0]], names[pair[1]] if pair.size == 2 else "Loss")
    canvas.legend(ax)
    caption(ax, "" if problem.penalty is None else "contours of the loss without the penalty")


def _around(values: Floats) -> Floats:
    """A grid that holds the path, and some of the far side of its end."""
    reach = np.ptp(values) or abs(values[-1]) or 1.0
    low, high = min(values.min(), values[-1] - reach / 2), max(values.max(), values[-1] + reach / 2)
    return np.linspace(low - reach / 8, high + reach / 8, STEPS)


class _Valley:
    """The loss near the last step, on a sample of the rows."""

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        model = LinearModel.solved(problem, estimate)
        self.loss, self.scale = problem.loss, estimate.scale or 0.0
        space = Space.of(model.design)
        points = sample(problem.rows, space, None)
        points = points.take(np.flatnonzero(points.random))
        new, root = space.new(points.inputs), np.sqrt(points.figures.get("weight", np.ones(points.size)))
        self.coef, self.counts = np.nan_to_num(model.coef), points.figures["count"] / min(points.share, 1)
        self.phi = model.design_matrix(new) * root[:, None]
        self.residuals = (points.figures["y"] - model.predict(new)) * root

    def heights(self, columns: Ints, values: Floats) -> Floats:
        """Twice the loss, which for least squares is the RSS, at each row of `values` of those columns."""
        residuals = self.residuals - (values - self.coef[columns]) @ self.phi[:, columns].T
        return 2 * self.loss.value(residuals, 1.0, self.scale) @ self.counts
