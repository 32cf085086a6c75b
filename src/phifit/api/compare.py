"""`phifit.compare`."""

from collections.abc import Sequence
from typing import Any

from phifit.api.fit import check_seed, fit_inputs, working
from phifit.api.inputs import open_inputs
from phifit.errors import OptionError, quoted
from phifit.inference.covariance import check_se
from phifit.losses.registry import as_loss
from phifit.objective.problem import Loss
from phifit.results.comparison import Comparison


def compare(
    model: Any,
    data: Any = None,
    losses: Sequence[str | Loss] = ("l2", "l1", "huber", "mm"),
    *,
    weights: Any = None,
    counts: Any = None,
    se: str | None = "auto",
    cluster: Any = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Fit the same model under several losses, and find the rows that make them differ.

    `losses` holds two or more of what `fit` takes as `loss`. The other options are as for `fit`.

    Examples:
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [3, 5, 7, 9, 11, 13, 50]}
        >>> both = compare("y ~ x", data, ["l2", "mm"])
        >>> both["l2"].coef, both["mm"].coef
        (array([-9.  ,  5.75]), array([1., 2.]))
        >>> both.outliers()["row"].to_list()
        [6]
    """
    goals = _labelled(losses)
    check_seed(seed)
    for goal in goals.values():
        check_se(se, goal, None, clustered=cluster is not None)
    inputs = open_inputs(
        model,
        data,
        intercept=intercept,
        threads=threads,
        progress=progress,
        weights=weights,
        counts=counts,
        cluster=cluster,
    )
    if inputs.responses > 1:
        raise OptionError(f"y has {inputs.responses} columns. Compare the losses on one at a time.")
    fits = {}
    with working(inputs, progress):
        for label, goal in goals.items():
            inputs.source.sweeps = 0
            fits[label] = fit_inputs(inputs, se, loss=goal, seed=int(seed))
    return Comparison(fits)


def _labelled(losses: Sequence[str | Loss]) -> dict[str, Loss]:
    """Each loss by its word; or spelt out in full, where several share a word."""
    if isinstance(losses, str) or not hasattr(losses, "__iter__"):
        raise OptionError(f'losses is {losses!r}. Give a list, such as ["l2", "mm"].')
    goals = [as_loss(loss) for loss in losses]
    words = [goal.name for goal in goals]
    if len(goals) < 2 or len(set(goals)) < len(goals):
        raise OptionError(
            f'The losses are {quoted(words) or "none"}. Give two or more that differ, as in ["l2", "mm"].'
        )
    return {goal.name if words.count(goal.name) == 1 else repr(goal): goal for goal in goals}
