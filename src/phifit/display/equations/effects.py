"""Absorbed effects in an equation: named where it is read, and looked up where it is run."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.absorbed.levels import Absorbed
from phifit.absorbed.links import CANCELLED
from phifit.arrays import Floats
from phifit.bases.arguments import MAX_COLUMNS
from phifit.display.equations.tree import trees
from phifit.errors import OptionError
from phifit.expressions.building import call, number, plus
from phifit.expressions.syntax import Node
from phifit.models.absorbed import Beside, at_mean_effects, effects_of, root_at_mean_effects
from phifit.models.linear import LinearModel
from phifit.notes import Option


def absorbed_trees(model: LinearModel, lookups: bool, roots: Sequence[Floats | None]) -> list[Node]:
    """The other terms plus each category's effect, as `Fit.effects` gives it."""
    if isinstance(model, Beside):
        return [tree for one in model.each for tree in absorbed_trees(one, lookups, ())]
    design, mean = absorbed_in(model.design), at_mean_effects(model)
    levels, constant = design.levels_of, np.eye(1, mean.coef.size)[0] * mean.coef[0]
    roots = [None if root is None else root_at_mean_effects(model, root, 0.0) for root in roots]
    (rest,) = trees(replace(mean, working=mean.working - constant, coef=mean.coef - constant), lookups, roots)
    if not lookups:
        return [
            plus([rest, *(call("effect", Node("column", ":".join(x.columns))) for x in levels.categories)])
        ]
    if levels.size > MAX_COLUMNS:
        fact = (
            f"An equation that is run lists up to {MAX_COLUMNS:,} levels, and this fit has {levels.size:,}."
        )
        raise OptionError(
            "too_large",
            f"{fact} Join ",
            Option("effects", "FILE", "effects()"),
            ' to the rows, and add the style "text".',
        )

    def looked_up(values: Floats) -> list[Node]:
        return [
            _lookup(x, 0, np.flatnonzero(levels.rows[levels.span(x)]).tolist(), values[levels.span(x)])
            for x in levels.categories
        ]

    terms, probe = [rest, *looked_up(effects_of(model))], design.links.probe
    if any(
        np.ptp(probe[levels.span(x)][levels.rows[levels.span(x)] > 0]) > CANCELLED for x in levels.categories
    ):
        terms.append(call("within", plus(looked_up(probe)), number(CANCELLED)))
    return [plus(terms)]


def _lookup(category: Absorbed, depth: int, levels: list[int], values: Floats) -> Node:
    """A choice by one column at a time, among levels that agree in the columns before."""
    if depth == len(category.columns):
        return number(values[levels[0]])
    labels, cases = category.indexes[depth].category.levels, []
    for code, alike in groupby(levels, category.parts[depth].__getitem__):
        cases += [Node("text", labels[code]), _lookup(category, depth + 1, list(alike), values)]
    return call("lookup", Node("column", category.columns[depth]), *cases)
