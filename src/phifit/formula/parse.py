"""A formula as data: its response and terms, before any rows are seen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import ClassVar

from phifit.bases.base import Factor
from phifit.bases.registry import FUNCTIONS, read_factor
from phifit.data.names import find_columns, folded
from phifit.errors import FormulaError
from phifit.expressions.arithmetic import checked, learnt_from
from phifit.expressions.conditions import compared_with_words
from phifit.expressions.grammar import pointing_into, read_formula, read_side
from phifit.expressions.syntax import PI, Fault, Node, is_equation, with_pi
from phifit.formula.terms import Absorbed, Term, expand_terms, nesting_factors, read_absorbed

_DOT = Node("dot")


@dataclass(frozen=True)
class Formula:
    """A model's response and terms. `right` is kept only while it has a "." or a `pi` to resolve."""

    #: Whether the model is linear in its coefficients. An equation is taken not to be.
    linear: ClassVar[bool] = True

    text: str
    response: Node | None = field(compare=False)
    terms: tuple[Term, ...] = field(compare=False)
    intercept: bool = field(compare=False)
    right: Node | None = None
    #: The categories after "|": for each, the columns whose combinations are its levels.
    absorbed: Absorbed = ()
    #: The factors that others are nested in by "/".
    nesting: tuple[Node, ...] = ()
    #: Whether no level is a reference, as distances between rows require. Columns are then redundant.
    every_level: bool = False

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def of_columns(response: str, names: Sequence[str], intercept: bool) -> "Formula":
        """`response` on each of the columns `names`."""
        return _of_columns(response, tuple(names), intercept)

    @staticmethod
    def of_text(terms: str) -> "Formula":
        """A right side alone, for features without a response."""
        with pointing_into(terms):
            return _of_sides(terms, None, read_side(terms))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Each factor, once."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the right side reads."""
        variables = (variable for factor in self.factors for variable in factor.variables)
        names = [name for variable in variables for name in variable.columns()]
        return tuple(dict.fromkeys(chain(names, *self.absorbed)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Every column that is read, the response's first."""
        return tuple(dict.fromkeys((self.response.columns() if self.response else ()) + self.inputs))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The columns that are read only as categories: in `C()`, after "|", or compared with words."""
        others = [x for f in self.factors for x in f.variables if not (f.categorical and x.kind == "column")]
        whole = Node("list", args=tuple(filter(None, [self.response, *others])))
        numeric = set(whole.columns()) - compared_with_words(whole)
        return tuple(name for name in self.inputs if name not in numeric)

    @cached_property
    def autos(self) -> tuple[Factor, ...]:
        """The factors whose sizes are left to be chosen."""
        return tuple(factor for factor in self.factors if factor.size is None)

    @cached_property
    def smooths(self) -> tuple[Factor, ...]:
        """The factors whose knots and penalties are chosen with the fit."""
        return tuple(factor for factor in self.factors if factor.smooth)

    @cached_property
    def learns(self) -> bool:
        """Whether its columns depend on the values in the data: on knots, means, effects or a chosen size."""
        trees = filter(None, [self.response, *(x for factor in self.factors for x in factor.variables)])
        learning = any(f.learns or f.size is None for f in self.factors)
        return bool(self.absorbed) or learning or any(map(learnt_from, trees))

    def choose(self, numbers: Iterable[int]) -> "Formula":
        """The formula with one of `numbers` in the place of each of `autos`."""
        with pointing_into(self.text):
            chosen = {f: f.with_size(size) for f, size in zip(self.autos, numbers, strict=True)}
        terms = tuple(tuple(chosen.get(factor, factor) for factor in term) for term in self.terms)
        return replace(_of_terms(self.response, terms, self.intercept, self.absorbed), nesting=self.nesting)

    def expand(self, names: Sequence[str], exclude: Iterable[str | None] = ()) -> "Formula":
        """The formula for data with the columns `names`.

        "." becomes those that are neither in the response nor in `exclude`, and `pi` becomes the number
        unless it is among them.
        """
        return self if self.right is None else _expanded(self, tuple(names), tuple(exclude))


def parse(text: str) -> Formula:
    """Read a formula. Nothing in it is run.

    >>> parse("log(y) ~ a*b - 1").columns
    ('y', 'a', 'b')
    """
    if not isinstance(text, str):
        raise FormulaError("bad_formula", f'A formula is text, such as "y ~ x", not {type(text).__name__}.')
    return _parse(text)


@lru_cache(maxsize=128)
def _parse(text: str) -> Formula:
    with pointing_into(text):
        left, right, *absorbed = read_formula(text)
        if is_equation(text):
            remedy = 'An equation cannot serve here, so list terms, as in "y ~ x".'
            raise Fault(f'The formula has no "~". {remedy}', text.rindex("=", 0, right.at + 1))
        if left.kind == "sum":
            raise Fault(f"A formula has one response. For arithmetic write I({left}).", left.at)
        return _of_sides(text, checked(left, FUNCTIONS), right, *map(read_absorbed, absorbed))


def _of_sides(text: str, response: Node | None, right: Node, absorbed: Absorbed = ()) -> Formula:
    dotted = _DOT in right.walk()
    terms, intercept = expand_terms(right, ["."] if dotted else None)
    for factor in (term[0] for term in terms if len(term) == 1):
        if factor.node == response:
            raise Fault(f"{response} is the response, so it cannot be a term too. Remove it.", factor.node.at)
    unresolved = dotted or PI in right.walk() or (response is not None and PI in response.walk())
    nesting = tuple(nesting_factors(right)) if "/" in text else ()
    return Formula(text, response, terms, intercept, right if unresolved else None, absorbed, nesting)


@lru_cache(maxsize=32)
def _expanded(formula: Formula, names: tuple[str, ...], exclude: tuple[str | None, ...]) -> Formula:
    response, right = formula.response, formula.right
    assert right is not None
    if "pi" not in names:
        response, right = response and response.rewritten(with_pi), right.rewritten(with_pi)
    with pointing_into(formula.text):
        response = response and checked(response, FUNCTIONS)
        if _DOT not in right.walk():
            terms, intercept = expand_terms(right)
            nesting = tuple(nesting_factors(right))
            return replace(
                formula, response=response, terms=terms, intercept=intercept, right=None, nesting=nesting
            )
        taken = [*(response.columns() if response else ()), *filter(None, exclude), *chain(*formula.absorbed)]
        mentioned = [name for name in right.columns() if name != "auto" or name in names]
        spelt = _of_terms(response, *expand_terms(right, _others(names, taken, mentioned)), formula.absorbed)
        return replace(spelt, nesting=formula.nesting)


def _others(names: tuple[str, ...], taken: list[str], mentioned: list[str]) -> list[str]:
    """The names that "." stands for, spelt as in the formula, since tables forgive letter case."""
    spelling = {position: name for name, position in find_columns(mentioned, names).items()}
    known = set(map(folded, names))
    left_out = set(find_columns([name for name in taken if folded(name) in known], names).values())
    return [spelling.get(position, name) for position, name in enumerate(names) if position not in left_out]


@lru_cache(maxsize=32)
def _of_columns(response: str, names: tuple[str, ...], intercept: bool) -> Formula:
    terms = tuple((read_factor(Node("column", name)),) for name in names)
    return _of_terms(Node("column", response), terms, intercept)


def _of_terms(
    response: Node | None, terms: tuple[Term, ...], intercept: bool, absorbed: Absorbed = ()
) -> Formula:
    right = " + ".join(":".join(str(factor.node) for factor in term) for term in terms) or "1"
    text = (f"{response} ~ " if response else "") + right + ("" if intercept else " - 1")
    if absorbed:
        text += " | " + " + ".join(":".join(str(Node("column", name)) for name in each) for each in absorbed)
    return Formula(text, response, terms, intercept, absorbed=absorbed)
