"""`phifit.compare`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phifit.api.fit import fit_task
from phifit.api.task import Options, bad_option, prepare
from phifit.errors import OptionError, quoted
from phifit.losses.registry import as_loss
from phifit.objective.problem import Loss
from phifit.results.comparison import Comparison


def compare(
    model: Any,
    data: Any = None,
    losses: Sequence[str | Loss] = ("l2", "l1", "huber", "mm"),
    *,
    start: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    se: str | None = "auto",
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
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
    options = Options.among(locals())
    task, fits = prepare(model, data, options, list(goals.values())), {}
    with task.working():
        for label, goal in goals.items():
            task.inputs.source.sweeps = 0
            fits[label] = fit_task(task._replace(loss=goal))
    return Comparison.of(fits)


def _labelled(losses: Sequence[str | Loss]) -> dict[str, Loss]:
    """Each loss by its word; or spelt out in full, where several share a word."""
    if isinstance(losses, str) or not isinstance(losses, Iterable):
        raise bad_option("losses", losses, 'a list, such as ["l2", "mm"]')
    goals = [as_loss(loss) for loss in losses]
    words = [goal.name for goal in goals]
    if len(goals) < 2 or len(set(goals)) < len(goals):
        raise OptionError(
            "bad_option",
            f'The losses are {quoted(words) or "none"}. Give two or more that differ, as in ["l2", "mm"].',
        )
    return {goal.name if words.count(goal.name) == 1 else repr(goal): goal for goal in goals}
