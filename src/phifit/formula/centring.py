"""Centring powers and products wherever that leaves the model as it is, and the exact way back.

(x − c)^d expands into the lower powers of x. So a column may be centred in d of its powers of x when the
columns with up to d fewer, times the same other factors, are in the model's span. Each centred column is
then its raw self plus columns of lower degree, which makes the change of basis invertible.

Where the model has only some of the lower powers, as x + x³ does, a power is replaced by the combination
with them that has a root of the highest order at c: here (x − c)²(x + 2c).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, compress
from itertools import product as combinations
from math import frexp, ldexp, prod
from typing import TypeAlias

import numpy as np

from phifit.arrays import Floats
from phifit.bases.powers import Monomial, Shifted
from phifit.design.products import Family, Product
from phifit.errors import DataError, FormulaError

#: Binary exponents that float64 holds at full precision, either side of zero.
_EXPONENT_RANGE = 1020
#: The factor by which raw powers with gaps between them may cancel before they are replaced.
_HARMLESS_GROWTH = 2.0**13

#: A monomial in the user's basis: its variables' numbers, sorted, with repeats.
_Raw: TypeAlias = tuple[int, ...]
#: A column but for its monomial: each family's key, and the level or the column that is taken from it.
_Rest: TypeAlias = frozenset[tuple[tuple[str, int], int]]
#: A sum of the user's columns, as the multiple of each.
_Sum: TypeAlias = Mapping[int, int]
#: A polynomial in raw powers: whole numerators, and their common denominator.
_Expansion: TypeAlias = tuple[dict[_Raw, int], int]


def centred(
    products: Sequence[Product],
    families: Sequence[Family],
    intercept: bool,
    frames: Sequence[Mapping[int, Sequence[Shifted]]],
) -> tuple[Product, ...]:
    """The raw `products`, each centred as far as it can be on the variables that its `frames` offer.

    The factors of a power take their variable's frames in turn, and the last one serves for the rest.
    """
    if not any(frames):
        return tuple(products)
    span = _Span(products, families, intercept)
    return tuple(_centred(product, offered, span) for product, offered in zip(products, frames, strict=True))


def _centred(product: Product, frames: Mapping[int, Sequence[Shifted]], span: "_Span") -> Product:
    raw = _raw(product.monomial)
    # A smooth's penalty holds for its own columns, so they are not mixed with others.
    if not frames.keys() & set(raw) or any(span.families[k].basis.smooth for k in product.families):
        return product
    rests = list(span.rests(product))
    kept, moved, reached = list(product.monomial), [], {raw}

    def spanned(monomials: set[_Raw]) -> bool:
        return all(span.sum_for(monomial, rest) for monomial in monomials for rest in rests)

    # Centring one variable can rule out another, so those that gain most come first.
    for variable in sorted(sorted(frames.keys() & set(raw)), key=lambda x: -frames[x][0].magnification):
        own, offered = [factor for factor in kept if factor.variable == variable], frames[variable]
        # lower[k] is what has been reached, with k fewer powers of the variable.
        lower = list(
            accumulate(own, lambda some, x: {_without(m, x.variable) for m in some}, initial=reached)
        )
        present = [0, *(fewer for fewer in range(1, len(lower)) if spanned(lower[fewer]))]
        if present[-1] >= len(present) and offered[0].magnification > _HARMLESS_GROWTH ** (
            1 / (len(present) - 1)
        ):
            factors = _across_gaps(offered[0], present)
        else:
            factors = [offered[min(k, len(offered) - 1)] for k in range(len(own))]
            needs = list(accumulate(factor.centre != 0 for factor in factors))
            factors = list(compress(factors, accumulate((need in present for need in needs), min)))
            present = list(range(1 + sum(factor.centre != 0 for factor in factors)))
        reached = set().union(*(lower[fewer] for fewer in present))
        for written, factor in zip(own, factors, strict=False):
            kept.remove(written)
            moved.append(factor._replace(divisor=written.divisor))
    return product._replace(monomial=(*kept, *moved))


def _across_gaps(frame: Shifted, present: Sequence[int]) -> list[Shifted]:
    """The factors of the flattest polynomial at the centre whose powers are `present` below its highest.

    In t = x / centre its coefficients are those of a divided difference over the exponents.
    """
    from fractions import Fraction

    coefficients = [Fraction(0)] * (present[-1] + 1)
    for fewer in present:
        coefficients[fewer] = Fraction(1, prod(other - fewer for other in present if other != fewer))
    for _ in present[1:]:
        coefficients = list(accumulate(coefficients))[:-1]
    factors = [frame] * (len(present) - 1)
    for root in sorted(
        np.roots(np.array(coefficients, float)) * frame.centre, key=lambda z: (z.real, abs(z.imag))
    ):
        distance = float(abs(root - frame.centre))
        scale, imaginary = ldexp(1.0, frexp(distance)[1]), abs(float(root.imag))
        factors.append(Shifted(frame.variable, float(root.real), scale, distance, imaginary=imaginary))
    return factors


def conversion(
    products: Sequence[Product], families: Sequence[Family], intercept: bool
) -> tuple[Floats, Floats] | None:
    """The matrix, as high and low parts, that takes coefficients of `products` to those of raw powers."""
    if not any(family.basis.means for family in families) and all(
        not factor.centre and factor.scale == factor.divisor
        for product in products
        for factor in product.monomial
    ):
        return None
    span = _Span(products, families, intercept)
    high, low = np.eye(span.width), np.zeros((span.width, span.width))
    column = int(intercept)
    known: dict[Monomial, _Expansion] = {(): ({(): 1}, 1)}
    for product in products:
        expansion, denominator = _expansion(product.monomial, known)
        leading = (expansion := dict(expansion)).pop(_raw(product.monomial))
        for rest in span.rests(product):
            # The highest power is this very column, though an earlier one may hold the same function.
            entries: dict[int, int] = defaultdict(int, {column: leading})
            for raw, numerator in expansion.items():
                for row, multiple in (span.sum_for(raw, rest) or {}).items():
                    entries[row] += multiple * numerator
            for row, numerator in entries.items():
                top, bottom = span.divisors.get(row, (1, 1))
                high[row, column], low[row, column] = _pair(numerator * top, denominator * bottom)
            for row, mean in span.means(product, rest):
                high[row, column] = mean
            column += 1
    return high, low


def _expansion(monomial: Monomial, known: dict[Monomial, _Expansion]) -> _Expansion:
    """The monomial in raw powers, exactly, from a shorter one. `known` gains both."""
    if monomial in known:
        return known[monomial]
    factor = monomial[-1]
    top, bottom = factor.centre.as_integer_ratio()
    coefficients = [-top, bottom]
    if factor.imaginary:
        up, down = factor.imaginary.as_integer_ratio()
        top, bottom, up = top * down, bottom * down, up * bottom
        coefficients = [top * top + up * up, -2 * top * bottom, bottom * bottom]
    degree, (scale_top, scale_bottom) = len(coefficients) - 1, factor.scale.as_integer_ratio()
    shorter, denominator = _expansion(monomial[:-degree], known)
    expansion: dict[_Raw, int] = defaultdict(int)
    for power, coefficient in enumerate(coefficients):
        more, multiple = (factor.variable,) * power, coefficient * scale_bottom**degree
        for raw, numerator in shorter.items() if coefficient else ():
            expansion[tuple(sorted(raw + more))] += numerator * multiple
    return known.setdefault(monomial, (expansion, denominator * coefficients[-1] * scale_top**degree))


def _pair(numerator: int, denominator: int) -> tuple[float, float]:
    if numerator and abs(numerator.bit_length() - denominator.bit_length()) > _EXPONENT_RANGE:
        raise DataError(
            "powers_out_of_range",
            "The coefficients of these powers are beyond the range of floating point in the data's units. "
            "Lower the degree, or use scale(x) in the place of x.",
        )
    top, bottom = (high := numerator / denominator).as_integer_ratio()
    return high, (numerator * bottom - top * denominator) / (denominator * bottom)


def _raw(monomial: Monomial) -> _Raw:
    return tuple(sorted(factor.variable for factor in monomial))


def _without(monomial: _Raw, variable: int) -> _Raw:
    index = monomial.index(variable)
    return monomial[:index] + monomial[index + 1 :]


class _Span:
    """Which functions the user's columns can express, going by their structure alone."""

    def __init__(self, products: Sequence[Product], families: Sequence[Family], intercept: bool) -> None:
        self.families = families
        self.sums: dict[tuple[_Raw, _Rest], _Sum | None] = {((), frozenset()): {0: 1}} if intercept else {}
        self.level_counts: dict[tuple[str, int], int] = {}
        #: For each monomial, the fully coded categories of each product: their indicators sum to one.
        self.partitions: dict[_Raw, list[list[int]]] = defaultdict(list)
        self.columns: dict[tuple[_Raw, _Rest], int] = {}
        #: As a ratio of whole numbers, what the monomial is divided by in each column that has a divisor.
        self.divisors: dict[int, tuple[int, int]] = {}
        self.width = int(intercept)
        for product in products:
            raw, divisor = _raw(product.monomial), prod([factor.divisor for factor in product.monomial])
            for rest in self.rests(product):
                if divisor != 1:
                    self.divisors[self.width] = divisor.as_integer_ratio()
                self.columns.setdefault((raw, rest), self.width)
                self.width += 1
            if full := [
                k for k in product.families if len(families[k].basis.levels) == families[k].basis.width
            ]:
                self.partitions[raw].append(full)

    def rests(self, product: Product) -> Iterator[_Rest]:
        """The rest of each of the product's columns, in order."""
        return map(frozenset, combinations(*map(self.items, reversed(product.families))))

    def means(self, product: Product, rest: _Rest) -> Iterator[tuple[int, float]]:
        """The multiples of other columns by which this one exceeds the user's, for its basis's `means`."""
        for item in rest:
            (kind, number), column = item
            if kind == "basis" and (means := self.families[number].basis.means):
                if (others := self.sum_for(_raw(product.monomial), rest - {item})) is None:
                    text = "A smooth averages 0, so it needs the intercept. Remove the - 1."
                    raise FormulaError("smooth_without_intercept", text)
                yield from ((row, multiple * means[column]) for row, multiple in others.items())

    def items(self, number: int) -> list[tuple[tuple[str, int], int]]:
        variables, basis = self.families[number]
        if not basis.levels:
            return [(("basis", number), column) for column in range(basis.width)]
        key = "category", variables[0]
        count = self.level_counts[key] = len(basis.levels)
        return [(key, level) for level in range(count - basis.width, count)]

    def sum_for(self, monomial: _Raw, rest: _Rest) -> _Sum | None:
        """The user's columns that add up to this function, if any do."""
        if (key := (monomial, rest)) in self.columns:
            return {self.columns[key]: 1}
        if key not in self.sums:
            self.sums[key] = self.over_levels(monomial, rest) or self.by_difference(monomial, rest)
        return self.sums[key]

    def over_levels(self, monomial: _Raw, rest: _Rest) -> _Sum | None:
        """The function split among the levels of categories that it does not depend on."""
        taken = {key for key, _ in rest}
        for full in self.partitions.get(monomial, ()):
            free = [items for items in map(self.items, full) if items[0][0] not in taken]
            found = [self.columns.get((monomial, rest.union(x))) for x in combinations(*free)]
            if None not in found:
                return {column: 1 for column in found if column is not None}
        return None

    def by_difference(self, monomial: _Raw, rest: _Rest) -> _Sum | None:
        """A reference level's indicator is one, less the indicators of the other levels."""
        for key, level in sorted(rest):
            if level == 0 and key in self.level_counts:
                without = rest - {(key, 0)}
                others = (without | {(key, other)} for other in range(1, self.level_counts[key]))
                total: dict[int, int] = defaultdict(int)
                for sign, part in [(1, without), *((-1, other) for other in others)]:
                    if (columns := self.sum_for(monomial, part)) is None:
                        break
                    for column, multiple in columns.items():
                        total[column] += sign * multiple
                else:
                    return total
        return None
