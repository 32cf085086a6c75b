"""`phifit.compare`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phifit.api.fit import fit_task
from phifit.api.task import Options, Task, prepare
from phifit.errors import OptionError, bad_option, quoted
from phifit.expressions.syntax import is_equation
from phifit.losses.registry import as_loss
from phifit.notes import Option
from phifit.objective.gradient_descent import GradientDescent
from phifit.objective.penalties import Penalty
from phifit.objective.problem import Loss
from phifit.results.base import Result
from phifit.results.comparison import Comparison
from phifit.results.fit import Fit
from phifit.results.fit_set import FitSet

LOSSES = "l2", "l1", "huber", "mm"


def compare(
    model: Any,
    data: Any = None,
    losses: Sequence[str | Loss] | None = None,
    *,
    terms: str | Sequence[str] | Mapping[str, str] | None = None,
    loss: str | Loss | None = None,
    penalty: Penalty | None = None,
    constraints: str | Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    where: Any = None,
    solver: str | GradientDescent = "auto",
    se: str | None = "auto",
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
    intercept: bool | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Set fits side by side, as a paper's table does: several models, or one under several losses.

    The options that are not listed are those of `fit`, and hold for every formula.

    Args:
        model: A list of fits, formulas or equations, or a dict of them by the names of their columns; or
            the result of `fit_groups` or `fit_quantiles`. One formula, or X, is compared under `losses`.
        data: For formulas and equations, as for `fit`.
        losses: Two or more of what `fit` takes as `loss`. For one model, by default l2, l1, huber and mm.
        terms: The terms or coefficients to show, in order; or a dict from each to its label.

    Examples:
        >>> data = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [3, 5, 7, 9, 11, 13, 50]}
        >>> models = compare({"line": "y ~ x", "bend": "y ~ poly(x, 2)"}, data)
        >>> round(models.tests()["p_value"][0], 3)
        0.089
        >>> both = compare("y ~ x", data, ["l2", "mm"])
        >>> both["l2"].coef, both["mm"].coef
        (array([-9.  ,  5.75]), array([1., 2.]))
        >>> both.outliers()["row"].to_list()
        [6]
    """
    options, labels, models = Options.among(locals()), _term_labels(terms), _named(model)
    if loss is not None and (losses is not None or models is None):
        advice = "is one loss for a list of models. To compare losses, give only "
        raise OptionError("bad_option", Option("loss"), f" {advice}", Option("losses"), ".")
    if models is None:
        goals = _labelled(LOSSES if losses is None else losses)
        task = prepare(model, data, options, list(goals.values()))
        return Comparison.of({key: _fitted(task, goal) for key, goal in goals.items()}, "loss", labels)
    if not any(isinstance(one, str) for one in models.values()):
        given = options._asdict() | {"data": data, "loss": loss, "losses": losses}
        _refuse_options({name: value for name, value in given.items() if _is_given(name, value)})
    goals = {"": as_loss(loss or "l2")} if losses is None else _labelled(losses)
    # Every formula is read and checked before the first is fitted.
    texts = {key: one for key, one in models.items() if isinstance(one, str)}
    linear = options._replace(start=None) if any(map(is_equation, texts.values())) else options
    tasks = {
        key: prepare(text, data, options if is_equation(text) else linear, list(goals.values()))
        for key, text in texts.items()
    }
    fits: dict[str, Fit] = {}
    for key, one in models.items():
        if isinstance(one, str):
            fits |= {f"{key} {name}" if name else key: _fitted(tasks[key], x) for name, x in goals.items()}
        else:
            fits[key] = one
    return Comparison.of(fits, "model", labels)


def _fitted(task: Task, loss: Loss) -> Fit:
    task.inputs.source.sweeps = 0
    with task.working():
        return fit_task(task._replace(loss=loss))


def _named(model: Any) -> dict[str, Fit | str] | None:
    """Each fit or formula by the name of its column. None for one formula, or for X."""
    if isinstance(model, FitSet):
        model = {
            ", ".join(map(str, key)) if isinstance(key, tuple) else key: fit
            for key, fit in dict(model).items()
        }
    if isinstance(model, Result) or (isinstance(model, list | tuple | Mapping) and not model):
        raise OptionError("bad_arguments", "Give the fits or formulas as a list: compare([small, large]).")
    if not isinstance(model, list | tuple | Mapping):
        return None
    entries = list(model.values() if isinstance(model, Mapping) else model)
    if not any(
        isinstance(one, Result) or (isinstance(one, str) and {"~", "="} & set(one)) for one in entries
    ):
        return None
    names = (
        list(map(str, model)) if isinstance(model, Mapping) else [f"({k + 1})" for k in range(len(entries))]
    )
    if len({"term", *names}) <= len(names):
        raise OptionError(
            "bad_arguments", f'The names are {quoted(names)}. Make them differ, and none "term".'
        )
    for name, one in zip(names, entries, strict=True):
        if isinstance(one, Fit) and one.coef.ndim > 1:
            raise OptionError("several_responses", f"{name} has several responses. Fit them one by one.")
        if not isinstance(one, Fit | str):
            raise OptionError(
                "not_a_single_fit",
                f"{name} is a {type(one).__name__}, but a column is one fit with coefficients. Give formulas "
                "or results of phifit.fit, or one key of a set of fits. phifit.plot draws any together.",
            )
    return dict(zip(names, entries, strict=True))


def _is_given(name: str, value: object) -> bool:
    default = 0 if name == "seed" else Options._field_defaults.get(name)
    return name not in ("threads", "progress") and not (type(value) is type(default) and value == default)


def _refuse_options(given: Mapping[str, object]) -> None:
    for name in given:
        advice = " has no effect on fits that are already made. Leave it out, or give formulas."
        raise OptionError("bad_option", Option(name, text=name), advice, option=name)


def _term_labels(terms: Any) -> dict[str, str] | None:
    if terms is None:
        return None
    names = [terms] if isinstance(terms, str) else list(terms) if isinstance(terms, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise bad_option("terms", terms, 'the names of terms, such as ["x", "region"]')
    return {name: str(terms[name]) if isinstance(terms, Mapping) else name for name in names}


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
