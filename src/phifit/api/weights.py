"""Weights that are worked out from a rule, as a further column of the source.

A rule that reads the fitted value is a loop around whole fits: each round is weighted by the model of the one
before, until the weights stand still. So it serves any model, loss and source.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from phifit.api.task import Task
from phifit.arrays import Floats, Mask
from phifit.compiled.hashing import stream
from phifit.data.joining import joined_chunks
from phifit.data.source import Chunk, ColumnType, MappedSource, Source, has_value
from phifit.data.weighting import COMPUTED, LARGEST, SMALLEST, WeightRule
from phifit.errors import DataError, OptionError
from phifit.expressions.weight_rule import FITTED, reads_fitted, rule_columns, rule_values
from phifit.inference.errors.known_spread import spread_power
from phifit.inference.spread_curve import Scatter, estimate_spread
from phifit.linalg.whitening import leverages
from phifit.losses.huber import Huber
from phifit.models.base import Model
from phifit.notes import Note, Option
from phifit.objective.problem import Loss
from phifit.results.fit import Fit
from phifit.rows.block import Block
from phifit.rows.rows import Rows
from phifit.warning import unwarned

#: The rows from which the spread is estimated, to about 1%, and on which the weights are watched.
WATCHED_ROWS = 20_000
#: The weights stand still once none changes by more than this share. An estimated spread is far less sure.
SETTLED, SETTLED_AUTO = 1e-9, 1e-3
#: The most rounds, and how many may bring no progress. A change above `UNSETTLED` is then worth a note.
ROUNDS, PATIENCE, UNSETTLED = 60, 4, 0.05
#: Residuals below this share of the response are rounding, and say nothing of the spread.
ROUNDING = 1e-12
#: Stands for the fitted value before there is one, to find the rows whose weight is 0 whatever that is.
_ANY_FITTED = 0.618


class Round(NamedTuple):
    """What is needed of a fit to weigh the next. `whiten` gives the rows' leverages, where they have any."""

    rows: Rows
    model: Model
    whiten: Floats | None = None
    #: Gives the notes of its checks.
    check: Callable[[], Iterable[Note]] = tuple

    @classmethod
    def of(cls, fit: Fit) -> "Round":
        problem, estimate = fit.data()
        whiten = None if estimate.factor is None else estimate.factor.whiten
        return cls(problem.rows, fit.model, whiten, fit.check)


@dataclass(frozen=True)
class _Weigher:
    """Adds the weights to a chunk. The fitted value is the mean of the `models`' predictions.

    Before there are any, a rule that reads it gives 1. Until the `last` round the fit may be far out, so a
    fitted value that has no valid weight gives way to the observed one.
    """

    rule: WeightRule
    #: The weight is the rule's value to this power.
    power: float
    counts: str | None
    #: The columns without which a row is not fitted. Nothing is asked of such a row, which may hold anything.
    needed: tuple[str, ...]
    models: tuple[Model, ...] = ()
    last: bool = True

    def __call__(self, chunk: Chunk) -> Chunk:
        columns = rule_columns(self.rule, chunk)
        counted = True if self.counts is None else chunk.columns[self.counts] != 0
        if not reads_fitted(self.rule):
            weights = self._of(columns, np.broadcast_to(np.nan, chunk.size))
            if (bad := ~self._valid(weights)).any():
                self._refuse(bad & counted & self._complete(chunk, columns), chunk, columns, None)
                weights = np.where(bad, np.nan, weights)
        else:
            if columns and self.power == 1:
                counted &= self._of(columns, np.broadcast_to(_ANY_FITTED, chunk.size)) != 0
            used = self._complete(chunk, columns) & counted
            if self.models and used.all():
                weights = self.of_fitted(chunk)
            else:
                weights = np.where(used, 1.0, np.nan)
                if self.models and used.any():
                    weights[used] = self.of_fitted(chunk.take(np.flatnonzero(used)))
        weights = weights if counted is True else np.where(counted, weights, 0.0)
        return chunk._replace(columns={**chunk.columns, COMPUTED: weights})

    def of_fitted(self, chunk: Chunk) -> Floats:
        """The weights of complete rows."""
        columns = rule_columns(self.rule, chunk)
        first, *others = (model.predict_chunk(chunk).ravel() for model in self.models)
        fitted = (first + others[0]) / 2 if others else first
        weights = self._of(columns, fitted)
        if (bad := ~self._valid(weights) & ~np.isnan(fitted)).any() and not self.last:
            for other in self.models[0].design.response(chunk).ravel(), -fitted:
                weights = np.where(bad, self._of(columns, other), weights)
                bad &= ~self._valid(weights)
        self._refuse(bad, chunk, columns, fitted)
        # A singleton has no fitted value, and is left out whatever its weight.
        return np.where(np.isnan(fitted), 1.0, weights) if self.models[0].design.absorbed else weights

    def _complete(self, chunk: Chunk, columns: dict[str, Floats]) -> Mask:
        complete = np.ones(chunk.size, bool)
        for values in *(chunk.columns[name] for name in self.needed), *columns.values():
            complete &= has_value(values)
        return complete

    def _of(self, columns: dict[str, Floats], fitted: Floats) -> Floats:
        values = rule_values(self.rule, columns, fitted)
        with np.errstate(all="ignore"):
            return values if self.power == 1 else np.where(values < 0, np.nan, values**self.power)

    def _valid(self, weights: Floats) -> Mask:
        """Only a weight that was written as such may be 0, and so leave its row out."""
        return ((weights >= SMALLEST) & (weights <= LARGEST["weight"])) | ((weights == 0) & (self.power == 1))

    def _refuse(self, bad: Mask, chunk: Chunk, columns: dict[str, Floats], fitted: Floats | None) -> None:
        if not bad.any():
            return
        row, rule = int(bad.argmax()), self.rule
        value = rule_values(rule, columns, np.zeros(chunk.size) if fitted is None else fitted)[row]
        inputs = {} if rule.is_column else columns | ({} if fitted is None else {FITTED: fitted})
        numbers = {name: values for name, values in inputs.items() if isinstance(values, np.ndarray)}
        where = " and ".join(f"{name} is {values[row]:g}" for name, values in numbers.items())
        fact = f" is {value:g} at {chunk.place(row)}{', where ' if where else ''}{where}. "
        if 0 < value < np.inf:
            remedy: tuple[str, ...] = ("That is too far from 1 to compute with. Use other units.",)
        else:
            need = "It must be finite and positive. Correct it or leave the row out; or use "
            remedy = need, Option("weights", "auto"), ", which allows for a spread that stays above 0."
        mention = Option(rule.option, rule.text) if rule.text else Option(rule.option, text=rule.option)
        raise DataError("bad_weight", mention, fact, *remedy)


class _Weighed(MappedSource):
    """All the rows of a source, with their weights."""

    def __init__(self, whole: Source, weigher: _Weigher, notes: tuple[Note, ...]) -> None:
        super().__init__(whole, weigher)
        self.size, self.resident, self.sweeps = whole.size, whole.resident, whole.sweeps
        self.types, self._notes = {**whole.types, COMPUTED: ColumnType("number")}, notes

    def notes(self) -> tuple[Note, ...]:
        return self._whole.notes() + self._notes


def weighed(task: Task, fit: Callable[[Task], Round]) -> Task:
    """The task with its rule's weights in the source. `fit` serves rules that read the fitted value."""
    weighting = task.inputs.weighting
    assert weighting.rule is not None
    if task.inputs.responses > 1 and (reads_fitted(weighting.rule) or "y" in weighting.rule.columns):
        fact = " would differ between the responses. Fit them one by one."
        raise OptionError("several_responses", Option(weighting.rule.option, weighting.rule.text), fact)
    keys = weighting.counts, weighting.cluster, weighting.second_cluster, weighting.time
    read = task.inputs.formula.columns if task.inputs.formula else ("y",) * (task.inputs.responses == 1)
    needed = *read, *filter(None, keys)
    weigher = _Weigher(weighting.rule, _power(weighting.rule, task.loss), weighting.counts, needed)
    if not reads_fitted(weighting.rule):
        text = "is the data's column of that name, not the fitted value. Rename it if that is meant."
        shadowed = FITTED in weighting.rule.columns and not weighting.rule.is_column
        return _with(task, weigher, (Note("fitted_column", f'"{FITTED}" in the weights {text}'),) * shadowed)
    pilot, power = task._replace(se=None), weigher.power
    if weighting.rule.is_auto and task.loss.bounded_score and not (task.loss.has_scale or task.penalty):
        # A quantile jumps between vertices as the weights change, and its residuals are off centre.
        pilot = pilot._replace(loss=Huber(), solver="auto")
    weigher = replace(weigher, power=_power(weighting.rule, pilot.loss), last=False)
    with unwarned():
        weigher, change = _settled(pilot, weigher, fit)
    text = (
        f"The weights and the fit did not settle: another round would change a weight by {change:.0%}. The "
        "fit is the optimum for the weights that it has. That often means a model of the wrong shape."
    )
    notes = (Note("unsettled_weights", text, change=change),) * (change > UNSETTLED)
    return _with(task, replace(weigher, power=power, last=True), notes)


def _power(rule: WeightRule, loss: Loss) -> float:
    degree = spread_power(loss)
    return -degree if rule.option == "sigma" else degree / 2 if rule.is_auto else 1.0


def _unweighted(task: Task, rule: WeightRule | None) -> Task:
    return task.having(weighting=task.inputs.weighting._replace(weights=None, rule=rule))


def _with(task: Task, weigher: _Weigher, notes: tuple[Note, ...] = ()) -> Task:
    inputs, rule = task.inputs, weigher.rule
    if rule.is_auto and rule.curve is None:
        return _unweighted(task, rule)
    source = _Weighed(inputs.source, weigher, notes)
    return task.having(source=source, weighting=inputs.weighting._replace(rule=rule))


def _settled(task: Task, weigher: _Weigher, fit: Callable[[Task], Round]) -> tuple[_Weigher, float]:
    """The weights that reproduce themselves, or else those that came nearest; and by how much they miss."""
    rule, best, least, stalled, damped = weigher.rule, weigher, np.inf, 0, False
    watched: _Watched | None = None
    robust = task.loss.bounded_score
    first = fit(_unweighted(task, None) if rule.is_auto else _with(task, weigher))
    for number in range(ROUNDS):
        latest = fit(_with(task, weigher)) if number else first
        # Among more rows than are watched, leverage is too slight to be worth another sweep.
        if watched is None or (rule.is_auto and latest.rows.totals.size <= WATCHED_ROWS):
            watched = _watched(latest, task)
        following = replace(weigher, models=(latest.model,))
        if rule.is_auto:
            # The first fit is unweighted, and its misfit where the spread is small hides how small that is.
            # So the evidence is weighed at the second.
            scatter, start = watched.scatter(latest.model), weigher.rule.curve if number > 1 else None
            curve = estimate_spread(scatter, robust, tested=number == 1, start=start)
            if curve is None and number == 1 and not robust and (robust := scatter.has_outliers):
                # One wild residual swamps the evidence of all the others.
                curve = estimate_spread(scatter, robust, tested=True)
            if curve is None and number == 1 and _advises_auto(first):
                # The check's test on ranks sees some changes that the likelihood ratio does not.
                curve = estimate_spread(scatter, robust, tested=False)
            if curve is None:
                return (best, least) if number > 1 else (replace(weigher, rule=rule), 0.0)
            following = replace(following, rule=rule._replace(curve=curve))
        change = (
            _change(weigher.of_fitted(watched.chunk), following.of_fitted(watched.chunk))
            if number
            else np.inf
        )
        if change < least:
            best, least, stalled = following, change, 0
        elif number:
            stalled, damped = stalled + 1, True
        if least <= (SETTLED_AUTO if rule.is_auto else SETTLED) or stalled > PATIENCE:
            break
        # Rounds that overshoot in turn are calmed by the mean of two fits.
        weigher = replace(following, models=(latest.model, *weigher.models[:1])) if damped else following
    return best, least


def _advises_auto(unweighted: Round) -> bool:
    return any(note.fields.get("weights") == "auto" for note in unweighted.check())


def _change(before: Floats, after: Floats) -> float:
    """The largest relative change, but for a common factor, which moves no fit."""
    if not np.array_equal(weighty := before > 0, after > 0):
        return 1.0
    ratios = after[weighty] / before[weighty]
    return float(1 - ratios.min() / ratios.max())


class _Watched(NamedTuple):
    """A sample of the rows. `free` is 1 − leverage."""

    chunk: Chunk
    free: Floats
    counts: Floats

    def scatter(self, model: Model) -> Scatter:
        observed, fitted = model.design.response(self.chunk).ravel(), model.predict_chunk(self.chunk).ravel()
        residuals, sizes = observed - fitted, np.abs(observed)
        residuals[np.abs(residuals) <= ROUNDING * (sizes + np.median(sizes))] = 0.0
        return Scatter(observed, fitted, residuals, self.free, self.counts)


def _watched(latest: Round, task: Task) -> _Watched:
    # A fit of degree 1 passes exactly through as many rows as it has terms, which uses up the leverage.
    whiten = latest.whiten if task.loss.has_scale or task.loss.degree > 1 else None
    draw = partial(_drawn, whiten, WATCHED_ROWS / latest.rows.totals.size, stream(task.seed, "spread"))
    chunks, free, counts = zip(*latest.rows.sweep(draw), strict=True)
    return _Watched(joined_chunks(chunks), np.concatenate(free), np.concatenate(counts))


def _drawn(whiten: Floats | None, chance: float, key: int, block: Block) -> list[_Watched]:
    block = block if chance >= 1 else block.subset(block.drawn(chance, key))
    ones = np.ones(block.size)
    free = ones if whiten is None else 1 - leverages(block, whiten)
    return [_Watched(block.chunk, free, ones if block.counts is None else block.counts)]
