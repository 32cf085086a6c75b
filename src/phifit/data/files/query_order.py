"""Whether a lazy frame gives its rows in the same order each time that it is collected.

Polars leaves the order open after most operations that hash, and among the ties of a sort. Two runs may
agree by chance, so the answer comes from the optimised plan, which is read from its last step backwards.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from phifit.data.files.pieces import Piece
from phifit.errors import DataError

#: The steps whose rows are some of their input's, each at most once.
_PASSING = ("Filter", "Slice", "SimpleProjection", "Cache")
#: Functions whose last argument, `maintain_order` or `seed`, settles their order; and those that have none.
_SETTLED_BY_ARGUMENT = ("unique", "mode", "shuffle", "sample")
_NEVER_SETTLED = ("value_counts", "top_k", "top_k_by")
#: Where each kind of expression that keeps the order of its operands has them.
_OPERANDS = {"Cast": ("expr",), "BinaryExpr": ("left", "right"), "Ternary": ("predicate", "truthy", "falsy")}


def check_order(piece: Piece) -> None:
    """Refuse a lazy frame whose rows cannot be matched with anything by their position."""
    with piece.reading():
        plan = _Plan(piece.frame)
        cause = plan.opening(plan.root, {name: name for name in piece.names()})
    if cause:
        raise DataError(
            "unstable_order",
            f"After {cause}, the rows of the lazy frame may arrive in another order each time, so they "
            "cannot be matched with separate arrays or with a result for each row. Call collect() on the "
            "frame first, and use what that returns throughout; or end the query with a sort that has no "
            "ties.",
        )


class _Plan:
    """The steps of a query, through the visitor that Polars offers to other engines."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self._visitor: Any = frame._ldf.visit()
        self.root: int = self._visitor.get_node()

    def opening(self, node: int, shown: Mapping[str, str]) -> str | None:
        """What leaves the order of this step's rows open, if anything does.

        `shown` gives the names under which the step's columns reach the result unchanged.
        """
        self._visitor.set_node(node)
        inputs, expressions = self._visitor.get_inputs(), self._visitor.get_exprs()
        if not inputs:
            return None
        try:
            step = self._visitor.view_current_node()
        except (
            NotImplementedError
        ):  # A Python function, of groups if it has keys; in Polars 1, an as-of join.
            return "map_groups" if expressions and len(inputs) == 1 else self._any_opening(inputs[:1])
        match kind := type(step).__name__:
            case "Sort":
                if step.sort_options[0] and not self._any_opening(inputs):  # maintain_order
                    return None
                keys = [shown.get(self._column(key.node)) for key in step.by_column]
                return "a sort with ties" if self._has_ties(keys, sliced=step.slice is not None) else None
            case "Select" | "HStack":
                if cause := next(filter(None, (self._function(each.node) for each in expressions)), None):
                    return cause
                made = {each.output_name: self._column(each.node) for each in expressions}
                kept = {first: last for name, last in shown.items() if (first := made.get(name, name))}
                return self.opening(inputs[0], kept)
            case "GroupBy" if step.keys and not step.maintain_order:
                return "group_by"
            case "Distinct" if not step.options[2]:  # maintain_order
                return "unique"
            case "Union" if not getattr(step, "maintain_order", True):  # Polars 1 does not show it
                return "a union"
            case "MapFunction" if step.function[0] == "unpivot":
                return "unpivot"
            case "Join":
                how, order = step.options[0], "left" if step.options[0][0] == "AsOf" else step.options[5]
                if order == "none" or (how == "Full" and order in ("left", "right")):
                    return "a join"
                inputs = {"left": inputs[:1], "right": inputs[1:]}.get(order, inputs)
        return self.opening(inputs[0], shown) if kind in _PASSING else self._any_opening(inputs)

    def _any_opening(self, nodes: list[int]) -> str | None:
        return next(filter(None, (self.opening(node, {}) for node in nodes)), None)

    def _has_ties(self, keys: list[str | None], sliced: bool) -> bool:
        """Ties in keys that the result lacks, or with rows that it cuts off, show as runs that differ."""
        known = [key for key in keys if key is not None]
        if len(known) == len(keys):
            repeated = pl.struct(pl.selectors.by_name(known)).is_duplicated().any()
            if (tied := self._frame.select(repeated).collect().item()) or not sliced:
                return tied
        return not self._frame.collect(engine="streaming").equals(self._frame.collect(engine="in-memory"))

    def _expression(self, node: int) -> Any:
        try:
            return self._visitor.view_expression(node)
        except NotImplementedError:  # such as a Python function
            return None

    def _column(self, node: int) -> str:
        """The name of the column that the expression is, or else ""."""
        expression = self._expression(node)
        return expression.name if type(expression).__name__ == "Column" else ""

    def _function(self, node: int) -> str | None:
        """The function, if any, that leaves the order of this expression's values open."""
        kind = type(expression := self._expression(node)).__name__
        operands = [getattr(expression, field) for field in _OPERANDS.get(kind, ())]
        if kind == "Function":
            (name, *arguments), operands = expression.function_data, expression.input
            if name in _NEVER_SETTLED or (name in _SETTLED_BY_ARGUMENT and _is_unset(arguments)):
                return name
        return next(filter(None, map(self._function, operands)), None)


def _is_unset(arguments: list[object]) -> bool:
    """A seed of 0 is set."""
    return not arguments or arguments[-1] is None or arguments[-1] is False
