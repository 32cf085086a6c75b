"""The factors that terms are products of, read from their calls: numbers, categories and bases."""

from collections.abc import Callable
from math import comb
from typing import Any, Literal, NamedTuple

from phifit.bases.polynomial import MAX_DEGREE
from phifit.bases.spline import MAX_SPLINE_DEGREE
from phifit.errors import quoted
from phifit.expressions.arithmetic import checked
from phifit.expressions.syntax import Fault, Node, number_text

MAX_COLUMNS = 5_000
AUTO = Node("column", "auto")
CUBIC = 3


class Factor(NamedTuple):
    """What the formula says of a factor, before any data is seen.

    A lone column is a "number" until its type shows it to be a category. `size` is a polynomial's
    degree or a basis's number of columns, and None for `auto`. `points` are the knots or centres, and
    `width` the widths, where the formula gives them.
    """

    kind: Literal["number", "C", "poly", "rbf", "bs"]
    node: Node
    variables: tuple[Node, ...]
    size: int | None = 1
    degree: int = CUBIC
    points: tuple[tuple[float, ...], ...] | None = None
    width: tuple[float, ...] | None = None
    reference: str | None = None


def read_factor(node: Node) -> Factor:
    """The factor that `node` stands for."""
    if reader := _READERS.get(node.function or ""):
        return reader(node)
    return Factor("number", node, (checked(node),))


def with_size(factor: Factor, size: int) -> Factor:
    """`factor` with `size` in the place of `auto`."""
    number, args = Node("number", float(size)), list(factor.node.args)
    last = max(index for index, arg in enumerate(args) if AUTO in (arg, *arg.args))
    args[last] = number if args[last] == AUTO else args[last]._replace(args=(number,))
    return read_factor(factor.node._replace(args=tuple(args)))


def _category(call: Node) -> Factor:
    args, options = _arguments(call, ("reference",))
    if len(args) != 1 or args[0].kind != "column":
        raise Fault('C() takes the name of one column, as in C(g) or C(g, reference="b").', call.at)
    if (given := options.get("reference")) is None:
        return Factor("C", call, (args[0],))
    reference = given.value if given.kind in ("text", "column") else number_text(_number(given))
    if given.kind == "column":
        raise Fault(f'Put the level in quotes: reference="{reference}".', given.at)
    return Factor("C", call, (args[0],), reference=reference)


def _polynomial(call: Node) -> Factor:
    variables, size, _ = _sized(call, "degree", ())
    degree = _count(size, call, "degree", 1, MAX_DEGREE)
    if degree is not None and (width := comb(len(variables) + degree, degree) - 1) > MAX_COLUMNS:
        raise Fault(f"This makes {width:,} columns; the limit is {MAX_COLUMNS:,}. Lower the degree.", call.at)
    return Factor("poly", call, variables, degree)


def _radial(call: Node) -> Factor:
    variables, size, options = _sized(call, "count", ("centres", "centers", "width"))
    width = None
    if (given := options.get("width")) is not None:
        width = _point(given, len(variables)) if given.kind == "list" else (_number(given),) * len(variables)
        if min(width) < 1e-300:
            raise Fault(f"A width must be positive, not {min(width):g}.", given.at)
    if (given := options.get("centres") or options.get("centers")) is None:
        return Factor("rbf", call, variables, _count(size, call, "number of centres", 1), width=width)
    if size is not None or {"centres", "centers"} <= options.keys():
        raise Fault("Give the centres or their number, and only once.", given.at)
    centres = tuple(_point(item, len(variables)) for item in _items(given))
    return Factor("rbf", call, variables, len(centres), points=centres, width=width)


def _spline(call: Node) -> Factor:
    variables, size, options = _sized(call, "df", ("degree", "knots"))
    if len(variables) > 1:
        raise Fault("bs() takes one variable. For a surface write bs(a, 5) * bs(b, 5).", variables[1].at)
    degree = CUBIC
    if "degree" in options:
        degree = _whole(options["degree"], "spline's degree", 1, MAX_SPLINE_DEGREE)
    if (given := options.get("knots")) is None:
        return Factor("bs", call, variables, _count(size, call, "number of columns", degree), degree)
    if size is not None:
        raise Fault("Give the knots or the number of columns, not both.", given.at)
    knots = sorted((_number(item),) for item in _items(given))
    if len(set(knots)) < len(knots):
        raise Fault("A knot is given twice. Give each once.", given.at)
    return Factor("bs", call, variables, len(knots) + degree, degree, tuple(knots))


_READERS: dict[str, Callable[[Node], Factor]] = {
    "C": _category,
    "poly": _polynomial,
    "rbf": _radial,
    "bs": _spline,
}


def _arguments(call: Node, keywords: tuple[str, ...]) -> tuple[list[Node], dict[str, Node]]:
    options: dict[str, Node] = {}
    for arg in call.args:
        if arg.kind == "keyword":
            if arg.value not in keywords:
                raise Fault(f'{call.value}() has no "{arg.value}". It takes {quoted(keywords)}.', arg.at)
            if arg.value in options:
                raise Fault(f'"{arg.value}" is given twice. Give it once.', arg.at)
            options[arg.value] = arg.args[0]
    return [arg for arg in call.args if arg.kind != "keyword"], options


def _sized(call: Node, size_word: str, keywords: tuple[str, ...]) -> tuple[tuple[Node, ...], Any, Any]:
    """The variables, the size (the last argument, or a keyword) and the other keywords."""
    args, options = _arguments(call, (size_word, *keywords))
    size = options.get(size_word)
    if size is None and len(args) > 1 and (args[-1] == AUTO or not args[-1].columns()):
        size = args.pop()
    if not args or len(set(args)) < len(args):
        raise Fault(f"{call.value}() takes its variables first, each once: {call.value}(x, 4).", call.at)
    return tuple(map(checked, args)), size, options


def _count(size: Node | None, call: Node, what: str, least: int, most: int = MAX_COLUMNS) -> int | None:
    if size is None:
        name = call.value
        raise Fault(f"{name}() needs its {what} last, as in {name}(x, 4) or {name}(x, auto).", call.at)
    return None if size == AUTO else _whole(size, what, least, most)


def _whole(node: Node, what: str, least: int, most: int) -> int:
    if node.kind != "number" or not node.value.is_integer() or not least <= node.value <= most:
        raise Fault(f"The {what} must be a whole number from {least} to {most:,}, not {node}.", node.at)
    return int(node.value)


def _number(node: Node) -> float:
    if node.kind == "minus":
        return -_number(node.args[0])
    if node.kind != "number":
        raise Fault(f"A plain number is needed here, not {node}.", node.at)
    return node.value


def _items(node: Node) -> tuple[Node, ...]:
    if node.kind != "list":
        raise Fault(f"A list is needed here, as in [1, 2.5, 4], not {node}.", node.at)
    return node.args


def _point(node: Node, dimensions: int) -> tuple[float, ...]:
    point = tuple(map(_number, node.args)) if node.kind == "list" else (_number(node),)
    if len(point) != dimensions:
        raise Fault(f"Give a list of one number per variable, here {dimensions}, not {node}.", node.at)
    return point
