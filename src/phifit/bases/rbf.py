"""Gaussian radial basis functions, and where to put them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import sqrt

import numpy as np

from phifit.arrays import Floats
from phifit.bases.arguments import Arguments, read_items, read_number
from phifit.bases.base import Basis, Factor, Statistics
from phifit.compiled.exponential import exp_negative
from phifit.compiled.jit import fma, kernel
from phifit.errors import FormulaError
from phifit.expressions.building import call, less, number, plus, power, times
from phifit.expressions.syntax import Fault, Node

#: The range of a uniform variable, in standard deviations.
_UNIFORM_RANGE = sqrt(12)

Points = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Rbf(Basis):
    """Column j is exp(−½ Σ ((x_d − centres[j][d]) / widths[j][d])²), summed over the variables d.

    >>> Rbf(((0.0,), (2.0,)), ((1.0,), (1.0,))).entries(np.array([0.0]))[1].round(4).tolist()
    [[1.0, 0.1353]]
    """

    kind, multivariate = "rbf", True

    centres: Points
    widths: Points

    @property
    def width(self) -> int:
        return len(self.centres)

    def entries(self, *x: Floats) -> tuple[None, Floats]:
        values = np.array(x, dtype=np.float64, order="C")
        out = np.empty((self.width, values.shape[1]))
        _fill(values, *self._arrays, out)
        return None, out.T

    def expression(self, coef: Floats, *x: Node) -> Node:
        def bump(centre: tuple[float, ...], width: tuple[float, ...]) -> Node:
            pairs = zip(map(less, x, centre), map(number, width), strict=True)
            return call("bump", times(number(-0.5), plus(power(Node("product", "/", z), 2) for z in pairs)))

        return plus(times(number(c), bump(self.centres[j], self.widths[j])) for j, c in enumerate(coef) if c)

    def flaw(self, variables: int) -> str | None:
        if len(self.widths) != self.width or set(map(len, self.centres + self.widths)) != {variables}:
            return "needs a centre and a width in each variable"
        return None if min(map(min, self.widths)) >= np.finfo(float).tiny else "needs positive widths"

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.centres, dtype=np.float64), 1 / np.array(self.widths, dtype=np.float64)


class RbfFactor(Factor):
    """Centres at even quantiles, and widths that follow their spacing, unless either is given."""

    function, example, basis = "rbf", "rbf(x, 4)", Rbf
    size_name, size_text = "centres", "{} centres"

    def __init__(self, node: Node) -> None:
        self.given = given = Arguments(node, "count", "centres", "centers", "width", "quantiles")
        self.node, self.variables, count = node, given.variables, len(given.variables)
        self.distinct = given.distinct("centres")
        self.centres: Points = ()
        self.width: tuple[float, ...] = ()
        if width := given.options.get("width"):
            self.width = _point(width, count) if width.kind == "list" else (read_number(width),) * count
            if min(self.width) < 1e-300:
                raise Fault(f"A width must be positive, not {min(self.width):g}.", width.at)
        if centres := given.options.get("centres") or given.options.get("centers"):
            if given.size or {"centres", "centers"} <= given.options.keys():
                raise Fault("Give the centres or their number, and only once.", centres.at)
            self.centres = tuple(_point(item, count) for item in read_items(centres))
        self.size = len(self.centres) or given.count("number of centres")

    @property
    def learns(self) -> bool:
        return not (self.centres and self.width)

    def learn(self, stats: Statistics, full: bool = False) -> Rbf:
        if not self.centres:
            levels = centre_levels(self.size or 0, len(self.variables)).T
            each = map(partial(stats.quantiles, distinct=self.distinct), self.variables, levels)
            centres = np.unique(np.column_stack(list(each)), axis=0)
            if centres.shape[1] == 1 and len(centres) % 2 and _mirrored(centres[:, 0]):
                values = stats.tied_values(self.variables[0])
                # With the intercept, these would make one more even function than the values can decide.
                if values is not None and values.size == len(centres) + 1 > 2 and _mirrored(values):
                    centres = values[:-1, None]
            self.note_ties(stats, len(centres))
        elif len(set(self.centres)) < len(centres := np.array(self.centres)):
            raise FormulaError("bad_formula", f"{self.node} has the same centre twice. Give each once.")
        if self.width:
            widths = np.broadcast_to(self.width, centres.shape)
        else:
            deviations = np.array([stats.deviation(variable, self.node) for variable in self.variables])
            widths = default_widths(centres, _UNIFORM_RANGE * deviations)
        return Rbf(tuple(map(tuple, centres.tolist())), tuple(map(tuple, widths.tolist())))

    def candidates(self) -> Sequence[int]:
        return super().candidates()[1:]

    def on_distinct(self) -> Factor | None:
        return (
            None
            if "quantiles" in self.given.options
            else type(self)(self.given.adding("quantiles", "distinct"))
        )

    def steadier(self, width: float) -> Factor | None:
        """One width for all, and not that of the gaps beside each."""
        return None if self.width or len(self.variables) > 1 else RbfFactor(self.given.adding("width", width))


def _mirrored(values: Floats) -> bool:
    return np.allclose(gaps := np.diff(values), gaps[::-1], atol=0)


def _point(node: Node, dimensions: int) -> tuple[float, ...]:
    point = tuple(map(read_number, node.args)) if node.kind == "list" else (read_number(node),)
    if len(point) != dimensions:
        raise Fault(f"Give a list of one number per variable, here {dimensions}, not {node}.", node.at)
    return point


def centre_levels(count: int, dimensions: int) -> Floats:
    """Centres × variables: the quantile of each variable at which each centre sits.

    One variable gets even steps from its least value to its greatest. Several get the same steps, paired
    in the order of an additive sequence of low discrepancy, so that the centres fill the space evenly.
    """
    steps = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    ratio = 2.0
    for _ in range(60):  # The root of r**d = r + 1, which for d = 2 is the golden ratio.
        ratio = (1 + ratio) ** (1 / max(dimensions, 2))
    sequence = (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, dimensions)) % 1
    return np.column_stack([steps, steps[sequence.argsort(axis=0).argsort(axis=0)]])


def default_widths(centres: Floats, ranges: Floats) -> Floats:
    """Widths at which neighbouring functions overlap well, for distinct centres.

    In one variable it is the longer of the two gaps beside a centre. In several it is the side of the cell
    that each centre would have in a regular grid over the variables' `ranges`.
    """
    count, dimensions = centres.shape
    if dimensions > 1 or count == 1:
        return np.broadcast_to(ranges / count ** (1 / dimensions), centres.shape)
    order = centres[:, 0].argsort()
    gaps = np.pad(np.diff(centres[order, 0]), 1)
    return np.maximum(gaps[:-1], gaps[1:])[order.argsort(), None]


@kernel
def _fill(x: Floats, centres: Floats, inverse_widths: Floats, out: Floats) -> None:
    for j in range(out.shape[0]):
        for i in range(out.shape[1]):
            out[j, i] = 0.0
        for d in range(x.shape[0]):
            centre, inverse = centres[j, d], inverse_widths[j, d]
            for i in range(out.shape[1]):
                z = (x[d, i] - centre) * inverse
                out[j, i] = fma(z, z, out[j, i])
        for i in range(out.shape[1]):
            out[j, i] = exp_negative(0.5 * out[j, i])
