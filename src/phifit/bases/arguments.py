"""Reading the arguments of a basis's call."""

from contextlib import suppress

from phifit.data.source import Chunk
from phifit.errors import DataError, quoted
from phifit.expressions.arithmetic import evaluate
from phifit.expressions.spellings import TRUTHS
from phifit.expressions.syntax import Fault, Node, with_pi

MAX_COLUMNS = 5_000
AUTO = Node("column", "auto")


class Arguments:
    """A call's variables, its size (the last argument, or the keyword `size`) and its other `keywords`."""

    def __init__(self, call: Node, size: str | None, *keywords: str) -> None:
        known = (size, *keywords) if size else keywords
        self.call, self.options = call, dict[str, Node]()
        for arg in (arg for arg in call.args if arg.kind == "keyword"):
            if arg.value not in known:
                raise Fault(f'{call.value}() has no "{arg.value}". It takes {quoted(known)}.', arg.at)
            if arg.value in self.options:
                raise Fault(f'"{arg.value}" is given twice. Give it once.', arg.at)
            self.options[arg.value] = arg.args[0]
        args, self.size = [arg for arg in call.args if arg.kind != "keyword"], self.options.get(size or "")
        if size and self.size is None and len(args) > 1 and (args[-1] == AUTO or not args[-1].columns()):
            self.size = args.pop()
        if size and (not args or len(set(args)) < len(args)):
            raise Fault(f"{call.value}() takes its variables first, each once: {call.value}(x, 4).", call.at)
        self.variables = tuple(args)

    def one_variable(self) -> tuple[Node, ...]:
        if len(self.variables) > 1:
            name, at = self.call.value, self.variables[1].at
            raise Fault(f"{name}() takes one variable. For a surface write {name}(a, 5) * {name}(b, 5).", at)
        return self.variables

    def count(self, what: str, least: int = 1, most: int = MAX_COLUMNS) -> int | None:
        """The size, or None for `auto`."""
        if self.size is None:
            name, at = self.call.value, self.call.at
            raise Fault(f"{name}() needs its {what} last, as in {name}(x, 4) or {name}(x, auto).", at)
        return None if self.size == AUTO else read_whole(self.size, what, least, most)

    def distinct(self, places: str) -> bool:
        """Whether quantiles count each value once. `places` is the keyword that would replace them."""
        if (node := self.options.get("quantiles")) is None:
            return False
        if node.kind != "text" or node.value not in ("rows", "distinct"):
            raise Fault(f'The quantiles are those of "rows" or of "distinct" values, not {node}.', node.at)
        if self.size is None:
            raise Fault(
                f'"quantiles" places the {places}. Give it with a size, or the {places} alone.', node.at
            )
        return node.value == "distinct"

    def flag(self, keyword: str, default: bool) -> bool:
        if (node := self.options.get(keyword)) is None:
            return default
        if (value := {**TRUTHS, "T": True, "F": False}.get(node.label)) is None:
            raise Fault(f'"{keyword}" is True or False, not {node}.', node.at)
        return value

    def adding(self, keyword: str, value: float | str) -> Node:
        """The call with one more option."""
        node = Node("text" if isinstance(value, str) else "number", value)
        return self.call._replace(args=(*self.call.args, Node("keyword", keyword, (node,))))


def read_whole(node: Node, what: str, least: int, most: int) -> int:
    if node.kind != "number" or not node.value.is_integer() or not least <= node.value <= most:
        raise Fault(f"The {what} must be a whole number from {least} to {most:,}, not {node}.", node.at)
    return int(node.value)


def read_number(node: Node) -> float:
    """A number, or plain arithmetic on numbers, such as `2*pi`."""
    plain = node.rewritten(with_pi)
    if all(each.kind in ("number", "minus", "sum", "product", "power") for each in plain.walk()):
        with suppress(DataError):
            return float(evaluate(plain, Chunk(1, {})))
    raise Fault(f"A plain number is needed here, not {node}.", node.at)


def read_items(node: Node) -> tuple[Node, ...]:
    if node.kind != "list":
        raise Fault(f"A list is needed here, as in [1, 2.5, 4], not {node}.", node.at)
    return node.args
