"""An equation as a design: at the parameters θ, its columns are ∂f/∂θ and its offset is f.

A linear problem on those rows is the Gauss-Newton step, under any loss and constraints. At the optimum it
gives the equation its errors, bands and checks, by the code that serves formulas.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, cast

import numpy as np

from phifit.arrays import EPS, Floats, Ints, Mask
from phifit.bases.categorical import MISSING, Category
from phifit.data.source import Chunk, ColumnType, Source
from phifit.design.base import Columns, Design, SparseRows, Term
from phifit.design.products import Family, Product
from phifit.errors import DataError, OptionError, suggestion
from phifit.expressions.arithmetic import evaluate, inputs_at
from phifit.expressions.building import number
from phifit.expressions.conditions import literal, matches, sides
from phifit.expressions.syntax import Node
from phifit.formula.design import level_codes, open_named
from phifit.nonlinear.evaluating.program import GROUP, Program
from phifit.nonlinear.reading.curves import CURVES, Curve, is_dose, since
from phifit.notes import Note, Option

#: The code of the note that a decay counts from the first date in its rows.
FIRST_DATE = "first_date"


@dataclass(frozen=True, eq=False)
class EquationDesign(Design):
    """`tree` is the right side, and `outcome` the left. `categories` has the levels behind each `name[g]`.

    Until `at` gives it an `origin`, its columns are zeros and it has no offset: the rows are then just the
    complete rows of the data, with their weights. `start` and `curves` guide the search, and are not saved.
    """

    formula: str
    outcome: Node
    tree: Node
    types: Mapping[str, ColumnType]
    response_types: Mapping[str, ColumnType]
    categories: Mapping[str, Category]
    notes: tuple[Note, ...] = ()
    start: tuple[tuple[str, float], ...] = ()
    curves: tuple[Curve, ...] = ()
    origin: Floats | None = None
    program: Program = field(init=False)
    #: The design that `at` was first called on, which every fit of the same rows shares.
    general: "EquationDesign" = field(init=False, repr=False)
    linear, intercept, to_user, precision, blocks, constraints = False, False, None, EPS, (), ()

    def __post_init__(self) -> None:
        tree = self.tree.rewritten(self._coded) if self.categories else self.tree
        program = Program.of(tree, {name: basis.width for name, basis in self.categories.items()})
        names: list[str] = []
        for name, by, _, _ in program.slots:
            names += [name + suffix for suffix in self.categories[by].suffixes()] if by else [name]
        terms = tuple(Term(name, first, first + size) for name, _, first, size in program.slots)
        # Set here and not when first used, so that each design that `at` makes finds them done.
        vars(self).update(names=tuple(names), terms=terms, dense_width=len(terms), program=program)
        vars(self).update(response_name=self.outcome.label, inputs=tuple(self.types), general=self)

    def _coded(self, node: Node) -> Node:
        """A test for labels, as one for the codes that `numbers` gives."""
        if (found := sides(node)) is None or self.types[found[0]].kind != "label":
            return node
        name, relation, values = found
        hits = np.any([matches(self.categories[name].levels, literal(value)) for value in values], axis=0)
        codes = Node("list", args=tuple(map(number, np.flatnonzero(hits).tolist() or [hits.size])))
        return Node("test", "in" if relation in ("==", "in") else "not in", (Node("column", name), codes))

    def numbers(self, chunk: Chunk) -> Mapping[str, Floats]:
        """The columns as the program reads them, with codes for those of text."""
        if not self.categories:
            return chunk.columns
        texts = (name for name in self.program.inputs if self.types[name].kind == "label")
        codes = {name: self.categories[name].codes(chunk.columns[name]) for name in texts}
        return {**chunk.columns, **{name: np.where(x == MISSING, np.nan, x) for name, x in codes.items()}}

    def __reduce__(self) -> Any:
        return EquationDesign, tuple(vars(self)[each.name] for each in fields(self) if each.init)

    def at(self, theta: Floats) -> "EquationDesign":
        """The design linearised at θ."""
        design = object.__new__(EquationDesign)
        vars(design).update(vars(self), origin=np.array(theta, float))
        return design

    @cached_property
    def variables(self) -> tuple[Node, ...]:  # type: ignore[override]
        return tuple(Node("column", name) for name in self.inputs)

    @cached_property
    def families(self) -> tuple[Family, ...]:  # type: ignore[override]
        return tuple(Family((self.inputs.index(name),), basis) for name, basis in self.categories.items())

    @cached_property
    def products(self) -> tuple[Product, ...]:  # type: ignore[override]
        """A derivative is no monomial, so these give only each parameter's levels."""
        order = list(self.categories)
        return tuple(Product((), (order.index(slot.by),) if slot.by else ()) for slot in self.program.slots)

    @cached_property
    def sources(self) -> Sequence[frozenset[str]]:
        return [frozenset()] * len(self.names)

    @cached_property
    def indicators(self) -> tuple[range, ...]:
        return ()

    @cached_property
    def precedence(self) -> Ints:
        return np.arange(len(self.names))

    def roles(self) -> tuple[str, ...]:
        slots = self.program.slots
        parameters = (f"{slot.name} for each {slot.by}" if slot.by else slot.name for slot in slots)
        lines = f"inputs: {', '.join(self.inputs)}; parameters: {', '.join(parameters)}"
        named = any(call in CURVES for call in re.findall(r"(\w+)\s*\(", self.formula))
        spelt = f"that is, {self.outcome} = {self.tree}".replace("np.pi", "pi")
        # Groups share this line, and each has its own first date.
        for first in (note.fields for note in self.notes if note.code == FIRST_DATE):
            x = Node("column", first["column"])
            spelt = spelt.replace(f"({since(x, cast(float, first['origin']))})", f"({x} - min({x}))")
        return (spelt,) * named + (lines,)

    def filled(self, tree: Node, theta: Floats, level: int | None = None) -> Node:
        """A part of the equation with θ in the place of its parameters: at one `level`, or as lookups."""
        slots = {slot.name: slot for slot in self.program.slots}

        def value(node: Node) -> Node:
            if node.kind != "parameter":
                return node
            _, by, first, size = slots[node.value]
            if by and level is None:
                return self.categories[by].expression(theta[first : first + size], *node.args)
            return number(theta[first + min(level or 0, size - 1)])

        return tree.rewritten(value)

    def wavelength(self, name: str) -> float:
        lengths, two = [np.inf], Chunk(2, {name: np.array([1.0, 2.0])})
        for wave in (node.args[0] for node in self.tree.walk() if node.function in ("sin", "cos", "tan")):
            if self.origin is not None and (angle := self.filled(wave, self.origin, 0)).columns() == (name,):
                step = np.ptp(evaluate(angle, two, finite=False))
                lengths += [2 * np.pi / step] if step > 0 else []
        return min(lengths)

    def is_logarithmic(self, name: str) -> bool:
        return is_dose(self.tree, name)

    def hints(self) -> Floats | None:
        """`start` with a value for each of `names`, NaN where it has none."""
        if not self.start:
            return None
        places = {term.name: slice(*term[1:]) for term in self.terms}
        places |= {name: slice(j, j + 1) for j, name in enumerate(self.names)}
        hints = np.full(len(self.names), np.nan)
        # A level's own value outranks that for all the levels.
        for name, value in sorted(self.start, key=lambda pair: pair[0] in self.names):
            if name not in places:
                cause = "is a column, and so an input" if name in self.inputs else "is not a parameter"
                fact = f' names "{name}", which {cause}. {suggestion(name, places, "parameters")}'
                raise OptionError("unknown_coefficient", Option("start", text="start"), fact, name=name)
            hints[places[name]] = value
        return hints

    def codes(self, chunk: Chunk, *, fitting: bool = True) -> dict[str, Ints]:
        """Each row's level of each category; negative where it is missing."""
        return {
            x: level_codes(Node("column", x), self.categories[x], chunk, fitting)
            for x in self.program.factors
        }

    def values(self, chunk: Chunk, theta: Floats) -> Floats:
        """f at θ; NaN where an input is missing, or is outside the equation's domain."""
        codes, missing = self._screened(chunk, fitting=False)
        values = self.program.evaluate(theta, self.numbers(chunk), codes, jacobian=False)[0]
        return values if missing is None else np.where(missing, np.nan, values)

    def of_each(self, chunk: Chunk, thetas: Floats, which: Ints, jacobian: bool) -> tuple[Floats, Floats]:
        """f, and with `jacobian` ∂f/∂θ as rows × names, where row i has the parameters `thetas[which[i]]`."""
        codes, missing = self._screened(chunk, fitting=False)
        numbers, each = self.numbers(chunk), codes | {GROUP: which}
        values, slopes = self.program.evaluate(thetas, numbers, each, jacobian=jacobian)
        matrix = self.program.scattered(slopes, codes) if jacobian else np.empty((chunk.size, 0))
        return values if missing is None else np.where(missing, np.nan, values), matrix

    def response(self, chunk: Chunk) -> Floats:
        outcome = self.outcome
        return chunk.columns[outcome.value] if outcome.kind == "column" else evaluate(outcome, chunk)

    def columns(self, chunk: Chunk, *, fitting: bool = False, exact: bool = False) -> Columns:
        codes, missing = self._screened(chunk, fitting)
        if self.origin is None:
            zeros = np.broadcast_to(0.0, (chunk.size, self.dense_width))
            return self._laid_out(zeros, codes)._replace(missing=missing)
        values, slopes = self.program.evaluate(self.origin, self.numbers(chunk), codes)
        if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
            undefined = ~(np.isfinite(values) & np.isfinite(slopes).all(axis=0))
            if fitting:
                self._refuse(undefined if missing is None else undefined & ~missing, chunk)
            # A value that has no slope, as at the foot of a root, is still a prediction.
            values, slopes = np.where(np.isinf(values), np.nan, values), np.where(undefined, 0.0, slopes)
        return self._laid_out(slopes.T, codes)._replace(missing=missing, offset=values)

    def open(self, new: Any, keys: Sequence[str] = ()) -> Source:
        return open_named(self.types, new, keys)

    def _screened(self, chunk: Chunk, fitting: bool) -> tuple[dict[str, Ints], Mask | None]:
        """The codes, with 0 where one is missing; and the rows that lack an input, if any do."""
        codes = self.codes(chunk, fitting=fitting)
        gaps = [each < 0 for each in codes.values() if each.min(initial=0) < 0]
        numbers = self.numbers(chunk)
        for name in self.program.inputs:
            if not np.isfinite(numbers[name]).all():
                gaps.append(np.isnan(evaluate(Node("column", name), chunk._replace(columns=numbers))))
        if not gaps:
            return codes, None
        return {name: each.clip(0) for name, each in codes.items()}, np.any(gaps, axis=0)

    def _laid_out(self, slopes: Floats, codes: Mapping[str, Ints]) -> Columns:
        """Each slot's derivative in its own column, or in that of the row's level."""
        if not codes:
            return Columns([(0, slopes)])
        slots = self.program.slots
        dense = [(slot.first, slopes[:, k]) for k, slot in enumerate(slots) if not slot.by]
        indexed = [k for k, slot in enumerate(slots) if slot.by]
        columns = np.column_stack([slot.first + codes[slot.by] for slot in slots if slot.by])
        starts = np.arange(0, (len(slopes) + 1) * len(indexed), len(indexed))
        return Columns(
            dense, SparseRows(starts, columns.astype(np.int32).ravel(), slopes[:, indexed].ravel())
        )

    def _refuse(self, undefined: Mask, chunk: Chunk) -> None:
        """A row that the search saw is inside the domain, so this one was not among them."""
        if (undefined := undefined & ~np.isnan(self.response(chunk))).any():
            row = int(undefined.argmax())
            inputs = inputs_at(self.program.pooled, chunk, row)
            raise DataError(
                "undefined_value",
                f"The equation has no finite value or slope at {chunk.place(row)}, where {inputs}. Leave "
                "such rows out, or bound the parameters so that it is defined for them.",
            )
