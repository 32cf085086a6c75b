"""`weights` and `sigma` as arithmetic on columns and the fitted value, and the spread that "auto" finds."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from phifit.arrays import Floats, dense
from phifit.data.names import find_column
from phifit.data.source import Chunk
from phifit.data.weighting import SpreadCurve, WeightRule
from phifit.errors import DataError, OptionError, PhifitError, quoted
from phifit.expressions.arithmetic import checked, evaluate
from phifit.expressions.conditions import computed_with, typed
from phifit.expressions.grammar import pointing_into, read_side
from phifit.expressions.syntax import Node, with_pi
from phifit.notes import Option

FITTED = "fitted"


def columns_of_rule(option: str, text: str, names: Sequence[str]) -> tuple[str, ...]:
    """The columns that a rule reads, among `names`. `fitted` and `pi` are such only if they are there."""
    if text.strip() == "auto":
        if option == "sigma":
            remedy = ". To estimate the spread, use ", Option("weights", "auto"), "."
            raise OptionError("bad_option", Option("sigma"), " is for a spread that is known", *remedy)
        return ()
    if re.fullmatch(r"[^\W\d][\w. ]*", text) and text.strip() not in (FITTED, "pi"):
        find_column(text, names)
    read = [name for name in _tree(text.strip()).columns() if name in names or name not in (FITTED, "pi")]
    for name in read:
        find_column(name, names)
    return tuple(read)


@lru_cache(maxsize=64)
def _tree(text: str) -> Node:
    with pointing_into(text):
        tree = read_side(text)
        # A rule may be a constant, which a term may not.
        checked(Node("sum", "+", (tree, Node("column", FITTED))), learnt=())
    return tree


def rule_flaw(rule: WeightRule) -> str:
    """What is wrong with a rule from a model file, if anything."""
    if (curve := rule.curve) is not None:
        numbers = np.array([*curve[:5], *curve.covariance])
        if not (numbers.size == 14 and np.isfinite(numbers).all() and curve.low < curve.high):
            return "the spread's curve is not one"
    try:
        reads = rule.columns if rule.is_column else columns_of_rule(rule.option, rule.text, [*rule.columns])
    except PhifitError:
        return f"the rule {rule.text} cannot be read"
    return "" if {*reads} == {*rule.columns} and rule.typical > 0 else "the rule's parts do not fit together"


def reads_fitted(rule: WeightRule) -> bool:
    if rule.is_auto or rule.is_column:
        return rule.is_auto
    return FITTED not in rule.columns and FITTED in _tree(rule.text).columns()


def rule_columns(rule: WeightRule, chunk: Chunk) -> dict[str, Floats]:
    """What it reads of a chunk. The inputs of a plain matrix are `x`, or `x0`, `x1` and so on."""
    found = {}
    for name, kind in rule.columns.items():
        if kind.kind == "label" and (rule.is_column or name in computed_with(_tree(rule.text))):
            fact = Option(rule.option, rule.text), f" computes with {quoted([name])}, which holds text."
            raise DataError("not_numbers", *fact, " Use numeric columns.", column=name)
        if name in chunk.columns and getattr(chunk.columns[name], "ndim", 1) == 1:
            found[name] = chunk.columns[name]
        else:
            column = chunk.columns["X"][:, [int(name[1:] or 0)]]
            found[name] = dense(column).ravel()
    return found


def rule_values(rule: WeightRule, columns: Mapping[str, Floats], fitted: Floats) -> Floats:
    """Each row's weight or sigma. Where the arithmetic is undefined, it is infinite or NaN."""
    if rule.is_auto:
        return np.ones(fitted.size) if rule.curve is None else 1 / variances(rule.curve, fitted)
    if rule.is_column:
        return next(iter(columns.values()))
    tree = _tree(rule.text) if "pi" in rule.columns else _tree(rule.text).rewritten(with_pi)
    tree = tree.rewritten(partial(typed, rule.columns))
    values = evaluate(tree, Chunk(fitted.size, {FITTED: fitted, **columns}), finite=False)
    return np.full(fitted.size, values, float) if np.ndim(values) == 0 else values.astype(float, copy=False)


def variances(curve: SpreadCurve, fitted: Floats) -> Floats:
    """Beyond its range, the standard deviation follows its tangent if that rises, and is level otherwise."""
    t = (fitted - curve.low) / (curve.high - curve.low)
    beyond = np.flatnonzero((t < 0) | (t > 1))
    first, last, middle = np.exp(curve.start), np.exp(curve.end), 2 * np.exp(curve.bulge) - 1
    rises = np.maximum(
        max(first - middle * last, 0) * -t[beyond], max(last - middle * first, 0) * (t[beyond] - 1)
    )
    t = t.clip(0, 1, out=t)
    variance = np.square(first - (first + last) * t) + 2 * (middle + 1) * first * last * t * (1 - t)
    variance[beyond] = np.square(np.sqrt(variance[beyond]) + rises)
    return variance
