"""Arithmetic on eight numbers at once, for intrinsics to emit, and the elementary functions built from it.

Numba's own `exp` and `log` call the C library one number at a time, which is six times slower. Loops that are
written on vectors also compile several times faster than loops that LLVM must vectorise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import factorial, inf, nan, pi, sqrt
from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

WIDTH = 8
BYTES = 8 * WIDTH
WORD, DOUBLE = ir.IntType(64), ir.DoubleType()
VECTOR, WORDS = ir.VectorType(DOUBLE, WIDTH), ir.VectorType(WORD, WIDTH)

#: Adding this leaves the nearest whole number in the low bits.
_ROUNDER = 1.5 * 2.0**52
_LN2, _LN2_LOW, _PI_LOW = 0.6931471805599453, 2.3190468138462996e-17, 1.2246467991473532e-16
#: Outside these, an exponential overflows, or is nearly subnormal and would slow every product that it
#: enters.
_LEAST_EXPONENT, _LAST_EXPONENT = -707.0, 709.782712893384
#: Angles this large are a good part of a turn apart, and have no sine to speak of.
_LAST_ANGLE = 2.0**51
# Taylor's series, highest power first. On the reduced arguments, the next terms are below 5e-18.
_EXP = tuple(1 / factorial(k) for k in range(13, -1, -1))
_ARCTANH = tuple(2 / k for k in range(21, 1, -2))
_SIN = tuple((-1) ** (k // 2) / factorial(k) for k in range(21, 1, -2))


class Lanes:
    """A vector in the code that `builder` is writing."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    @staticmethod
    def load(builder: Any, address: Any) -> "Lanes":
        return Lanes(builder, builder.load(builder.inttoptr(address, VECTOR.as_pointer()), align=8))

    @staticmethod
    def repeat(builder: Any, scalar: Any) -> "Lanes":
        kind = ir.VectorType(scalar.type, WIDTH)
        first = builder.insert_element(kind(None), scalar, WORD(0))
        return Lanes(
            builder, builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))
        )

    @staticmethod
    def before(builder: Any, offset: Any, end: Any) -> "Lanes":
        """Which lanes of the vector at the byte `offset` lie before the byte `end`."""
        left = Lanes.repeat(builder, builder.sub(end, offset)).value
        return Lanes(builder, builder.icmp_signed("<", WORDS(list(range(0, BYTES, 8))), left))

    def store(self, address: Any) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address, VECTOR.as_pointer()), align=8)

    def emit(self, instruction: str, *others: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, getattr(self.builder, instruction)(self.value, *map(_raw, others)))

    def call(self, name: str, *others: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, call(self.builder, f"llvm.{name}.v8f64", self.value, *map(_raw, others)))

    def test(self, relation: str, other: "Lanes | float") -> "Lanes":
        return Lanes(self.builder, self.builder.fcmp_ordered(relation, self.value, _raw(other)))

    def choose(self, yes: "Lanes | float", no: "Lanes | float") -> "Lanes":
        return self.emit("select", yes, no)

    def bits(self, instruction: str, other: "Lanes | int") -> "Lanes":
        """An operation on the numbers' bits, as whole numbers."""
        builder = self.builder
        words = builder.bitcast(other.value, WORDS) if isinstance(other, Lanes) else WORDS([other] * WIDTH)
        result = getattr(builder, instruction)(builder.bitcast(self.value, WORDS), words)
        return Lanes(builder, builder.bitcast(result, VECTOR))

    def series(self, coefficients: tuple[float, ...]) -> "Lanes":
        """A polynomial, as its even and odd parts, which the processor works on side by side."""
        square, parts = self * self, [Lanes(self.builder, _raw(each)) for each in coefficients[:2]]
        for coefficient in coefficients[2:]:
            parts = [parts[1], parts[0].call("fma", square, coefficient)]
        return parts[0].call("fma", self, parts[1])

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self.emit("fadd", other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self.emit("fsub", other)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self.emit("fmul", other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self.emit("fdiv", other)


def _raw(operand: Lanes | float) -> Any:
    return operand.value if isinstance(operand, Lanes) else VECTOR([float(operand)] * WIDTH)


def call(builder: Any, name: str, *values: Any, result: Any = None) -> Any:
    """Call a function of LLVM or the C library, whose result is by default like its first argument."""
    kind = ir.FunctionType(result or values[0].type, [value.type for value in values])
    return builder.call(get_or_insert_function(builder.module, kind, name), values)


@contextmanager
def offsets(builder: Any, end: Any, step: int = BYTES) -> Iterator[Any]:
    """A loop over the byte offsets below `end`, which runs at least once."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    offset = builder.phi(WORD)
    offset.add_incoming(WORD(0), before)
    yield offset
    following = builder.add(offset, WORD(step))
    offset.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, end), body, after)
    builder.position_at_end(after)


def exp(x: Lanes) -> Lanes:
    shifted = x.call("fma", 1 / _LN2, _ROUNDER + 1022)
    whole = shifted - (_ROUNDER + 1022)
    rest = whole.call("fma", -_LN2_LOW, whole.call("fma", -_LN2, x))
    # Half the power of two, since the whole of it overflows a little before the result does.
    half = rest.series(_EXP[:-1]).call("fma", rest, 1.0) * shifted.bits("shl", 52)
    return x.test("<", _LEAST_EXPONENT).choose(0.0, x.test(">", _LAST_EXPONENT).choose(inf, half + half))


def log(x: Lanes) -> Lanes:
    """With x = 2ᵏ·m and m within √2 of 1, log m = 2·arctanh((m − 1)/(m + 1))."""
    subnormal = x.test("<", 2.0**-1022)
    normal = subnormal.choose(x * 2.0**54, x)
    exponent = normal.bits("add", (1 << 52) - int((sqrt(2) - 1) * 2**52)).bits("lshr", 52)
    mantissa = normal.bits("sub", exponent.bits("sub", 1023).bits("shl", 52))
    whole = exponent.bits("or_", 1075 << 52) - subnormal.choose(2.0**52 + 1077, 2.0**52 + 1023)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    result = whole.call("fma", _LN2, ratio * square.series(_ARCTANH).call("fma", square, 2.0))
    unusual = x.test("==", 0.0).choose(-inf, nan)
    return x.test(">", 0.0).choose(x.test("<", inf).choose(result, inf), unusual)


def sine(x: Lanes, half_turns: float) -> Lanes:
    """sin(x + π·half_turns), for 0 or ½."""
    shifted = x.call("fma", 1 / pi, half_turns) + _ROUNDER
    whole = shifted - _ROUNDER - half_turns
    rest = whole.call("fma", -_PI_LOW, whole.call("fma", -pi, x))
    square = rest * rest
    result = (rest * square).call("fma", square.series(_SIN), rest).bits("xor", shifted.bits("shl", 63))
    return x.call("fabs").test("<", _LAST_ANGLE).choose(result, nan)


def power(base: Lanes, exponent: Lanes, log_size: Lanes) -> Lanes:
    """baseᵉˣᵖᵒⁿᵉⁿᵗ, given log|base|. A negative base has only whole powers."""
    size, half = exp(chain(exponent, log_size)), exponent * 0.5
    odd = exponent.call("floor").test("==", exponent).choose(-1.0, nan)
    return base.test("<", 0.0).choose(size * half.call("floor").test("==", half).choose(1.0, odd), size)


def chain(a: Lanes, b: Lanes) -> Lanes:
    """a·b with 0·∞ = 0, which is the limit in the chain rule at a dose of 0 or far out on a sigmoid."""
    product = a * b
    return product.test("uno", product).emit("and_", a.test("ord", b)).choose(0.0, product)


def extreme(a: Lanes, b: Lanes, relation: str) -> Lanes:
    """The greater or the lesser, or NaN if either is."""
    return a.test(relation, b).emit("or_", a.test("uno", a)).choose(a, b)
