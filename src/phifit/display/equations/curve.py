"""A fitted equation as a tree of arithmetic: its own, with numbers in the place of the parameters."""

from collections.abc import Sequence
from functools import reduce
from math import isfinite

import numpy as np

from phifit.arrays import Floats
from phifit.data.source import Chunk
from phifit.display.equations.rounding import tolerances, within
from phifit.display.equations.tree import with_indicators
from phifit.errors import DataError, OptionError, quoted
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.building import call, number, plus
from phifit.expressions.syntax import Node
from phifit.models.equation import EquationModel
from phifit.nonlinear.design import EquationDesign
from phifit.notes import Option


def curve_trees(model: EquationModel, lookups: bool, roots: Sequence[Floats | None] = ()) -> list[Node]:
    """As `trees`. The styles that are run, which have `lookups`, are also kept from dividing by zero."""
    design, found = model.design, []
    if lookups and model.estimability is not None:
        raise OptionError(
            "undetermined",
            f"The data does not determine {quoted(model.aliased)}, so exported code could give numbers "
            "where the fit gives none. Remove a parameter, or fix one with ",
            Option("constraints"),
            ".",
        )
    for output, theta in enumerate(np.atleast_2d(model.theta)):
        # Without errors nothing says which digits cancel, so all are kept.
        if roots and roots[output] is not None and not model.aliased:
            slack = tolerances(roots[output], np.zeros_like(theta), model.basis.user_directions)
            theta = np.array(list(map(within, theta, slack)))
        tree = design.filled(_guarded(design.tree, design, theta) if lookups else design.tree, theta)
        found.append((tree if lookups else tree.rewritten(with_indicators)).rewritten(_tidied))
    return found


def _guarded(node: Node, design: EquationDesign, theta: Floats) -> Node:
    """Spell out the value at x = 0 where it is reached through an infinity, as in 1/(1 + (ec50/x)**hill).

    NumPy gets there by itself, but a spreadsheet and a database stop at the division.
    """
    by = {part.args[0].value for part in node.walk() if part.kind == "parameter" and part.args}
    inputs = design.filled(node, theta, 0).columns()
    if len(inputs) == 1 and len(by) < 2 and design.types[inputs[0]].kind not in ("date", "label"):
        zero, levels = Chunk(1, {inputs[0]: np.zeros(1)}), max([1, *(design.categories[x].width for x in by)])
        trees = [design.filled(node, theta, level) for level in range(levels)]
        values = [float(evaluate(tree, zero, finite=False)[0]) for tree in trees]
        if all(_is_plain(tree, zero) for tree in trees):
            return node
        if all(map(isfinite, values)):
            choices = (design.categories[x].expression(np.array(values), Node("column", x)) for x in by)
            return call("at_zero", Node("column", inputs[0]), next(choices, number(values[0])), node)
    if node.kind == "parameter":
        return node
    return node._replace(args=tuple(_guarded(arg, design, theta) for arg in node.args))


def _is_plain(tree: Node, chunk: Chunk) -> bool:
    try:
        evaluate(tree, chunk)
    except DataError:
        return False
    return True


def _tidied(node: Node) -> Node:
    """Signs are gathered in front, and a number that shifts an input keeps all its digits."""
    if node.function == "I":
        return node.args[0]
    if node.kind == "minus":
        return _negated(node.args[0])
    if node.kind == "product":
        bare = node._replace(args=tuple(arg.args[0] if arg.kind == "minus" else arg for arg in node.args))
        return reduce(lambda tree, arg: _negated(tree) if arg.kind == "minus" else tree, node.args, bare)
    if node.kind != "sum":
        return node
    terms = [
        arg if sign == "+" else _negated(arg) for sign, arg in zip("+" + node.value, node.args, strict=True)
    ]
    if {term.kind for term in terms} != {"column", "number"} and any(map(_is_input, terms)):
        terms = list(map(_exact, terms))
    return plus(terms)


def _negated(node: Node) -> Node:
    return node.args[0] if node.kind == "minus" else Node("minus", args=(node,))


def _is_input(term: Node) -> bool:
    return (term.args[0] if term.kind == "minus" else term).kind == "column"


def _exact(term: Node) -> Node:
    if term.kind == "minus":
        return _negated(_exact(term.args[0]))
    return call("offset", term) if term.kind == "number" and term.value else term
