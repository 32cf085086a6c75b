"""The numbers and levels that a formula takes from the data, learnt in as few sweeps as can be."""

import math
from collections.abc import Sequence

import numpy as np

from phifit.arrays import Floats
from phifit.bases.categorical import UNSEEN, Category
from phifit.bases.rbf import Rbf, centre_levels, default_widths
from phifit.bases.spline import Spline, uncrowded
from phifit.data.groups import in_order
from phifit.data.source import Labels
from phifit.errors import DataError, FormulaError, quoted
from phifit.expressions.arithmetic import LEARNT
from phifit.expressions.syntax import Node
from phifit.formula.column_stats import ColumnStats, Moments
from phifit.formula.factors import Factor

#: The range of a uniform variable, in standard deviations.
_UNIFORM_RANGE = math.sqrt(12)


class State:
    """The moments of `variables`, and of whatever `center` and `scale` need, and the labels of `categories`.

    One sweep finds them all, and one more is made for each level at which they depend on one another.
    """

    def __init__(self, survey: ColumnStats) -> None:
        self.survey = survey
        self.moments: dict[Node, Moments] = {}
        self.labels: dict[str, frozenset[str]] = {}
        self.notes: list[str] = []

    def learn(self, variables: Sequence[Node], categories: Sequence[str] = ()) -> None:
        """Find the moments of `variables`, of what they centre or scale, and the labels of `categories`."""
        wanted = dict.fromkeys([*(inner for tree in variables for inner in learnt_from(tree)), *variables])
        while (waiting := [node for node in wanted if node not in self.moments]) or categories:
            ready = [node for node in waiting if all(inner in self.moments for inner in learnt_from(node))]
            resolved = [self.resolved(node) for node in ready]
            found = self.survey.sweep(resolved, categories)
            self.moments |= {node: found.moments[plain] for node, plain in zip(ready, resolved, strict=True)}
            self.labels |= found.labels
            categories = ()

    def resolved(self, tree: Node) -> Node:
        """`tree` with arithmetic in the place of `center` and `scale`."""
        args = tuple(map(self.resolved, tree.args))
        if tree.function not in LEARNT:
            return tree._replace(args=args)
        moments = self.moments[tree.args[0]]
        shift = Node("sum", "+" if moments.mean < 0 else "-", (args[0], Node("number", abs(moments.mean))))
        if tree.function == "center":
            return shift
        return Node("product", "/", (shift, Node("number", self._varying(tree.args[0], tree).deviation)))

    def levels(self, factor: Factor) -> tuple[str, ...]:
        """The reference, then the others in their declared order, or by value, or alphabetically."""
        name = factor.variables[0].value
        seen = list(self.labels[name])
        levels = [seen[position] for position in in_order(seen, self.survey.source.types[name].order)]
        if factor.reference is not None:
            first = Category(tuple(levels)).codes(Labels(np.zeros(1, int), (factor.reference,)))[0]
            if first == UNSEEN:
                raise DataError(f'"{name}" has no level "{factor.reference}". It has {quoted(levels)}.')
            levels.insert(0, levels.pop(first))
        return tuple(levels)

    def spline(self, factor: Factor) -> Spline:
        """Knots at the ends of the data and, unless they are given, at even quantiles between."""
        assert factor.size is not None
        moments = self._varying(factor.variables[0], factor.node)
        least, greatest = moments.least, moments.greatest
        if factor.points is None:
            levels = np.linspace(0, 1, factor.size - factor.degree + 2)[1:-1]
            inner = self._quantiles(factor.variables[0], levels).tolist()
            values = self.survey.repeated_values(self.resolved(factor.variables[0])) if inner else None
            if values is not None and values.size < moments.total_weight:
                inner = uncrowded(sorted(set(inner) - {least, greatest}), values, factor.degree)
        elif (inner := [point[0] for point in factor.points])[0] <= least or inner[-1] >= greatest:
            raise DataError(
                f"The knots of {factor.node} must lie strictly between the least and greatest values, "
                f"{least:g} and {greatest:g}. Remove those that do not."
            )
        spline = Spline(tuple(sorted({least, *inner, greatest})), factor.degree)
        self._note_ties(factor, spline.width, "knots")
        return spline

    def rbf(self, factor: Factor) -> Rbf:
        """Centres at even quantiles, and widths that follow their spacing, unless either is given."""
        assert factor.size is not None
        if factor.points is None:
            levels = centre_levels(factor.size, len(factor.variables)).T
            spread = [self._quantiles(*pair) for pair in zip(factor.variables, levels, strict=True)]
            centres = np.unique(np.column_stack(spread), axis=0)
            self._note_ties(factor, len(centres), "centres")
        elif len(set(factor.points)) < len(centres := np.array(factor.points)):
            raise FormulaError(f"{factor.node} has the same centre twice. Give each once.")
        if factor.width is None:
            deviations = [self._varying(variable, factor.node).deviation for variable in factor.variables]
            widths = default_widths(centres, _UNIFORM_RANGE * np.array(deviations))
        else:
            widths = np.broadcast_to(factor.width, centres.shape)
        return Rbf(tuple(map(tuple, centres.tolist())), tuple(map(tuple, widths.tolist())))

    def _quantiles(self, variable: Node, levels: Floats) -> Floats:
        moments = self.moments[variable]
        values = np.where(levels < 1, moments.least, moments.greatest)
        if (inner := (levels > 0) & (levels < 1)).any():
            values[inner] = self.survey.quantiles(self.resolved(variable), levels[inner])
        return values.clip(moments.least, moments.greatest)

    def _varying(self, variable: Node, user: Node) -> Moments:
        moments = self.moments[variable]
        if moments.least == moments.greatest:
            raise DataError(
                f"{user} needs {variable} to vary, but it is always {moments.least:g}. Remove it."
            )
        return moments

    def _note_ties(self, factor: Factor, width: int, what: str) -> None:
        if width != factor.size:
            self.notes.append(
                f"{factor.node} has {width} columns: tied values made some {what} coincide or crowd."
            )


def learnt_from(tree: Node) -> list[Node]:
    """The arguments of each `center` and `scale` in `tree`."""
    return [node.args[0] for node in tree.walk() if node.function in LEARNT]
