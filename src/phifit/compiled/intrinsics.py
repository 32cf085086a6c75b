"""The machine code of the operations that Numba does not offer. `jit.py` declares them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic

#: Kernels call an intrinsic without its first argument, which no type checker can know.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic

_REORDER = ("reassoc", "contract", "nsz")


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fma(*values)

    return types.float64(types.float64, types.float64, types.float64), emit


@intrinsic
def add_unordered(context: Any, total: Any, term: Any) -> Any:
    """total + term, in a sum whose order the compiler may change."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=_REORDER)

    return types.float64(types.float64, types.float64), emit


@intrinsic
def add_product(context: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a·b, in a sum whose order the compiler may change."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=_REORDER), flags=_REORDER)

    return types.float64(types.float64, types.float64, types.float64), emit


@intrinsic
def floats_at(context: Any, address: Any) -> Any:
    """The float64 values that start at `address`, to index like an array."""
    return types.CPointer(types.float64)(types.int64), _emit_pointer


@intrinsic
def ints_at(context: Any, address: Any) -> Any:
    """The int64 values that start at `address`, to index like an array."""
    return types.CPointer(types.int64)(types.int64), _emit_pointer


@intrinsic
def words_at(context: Any, address: Any) -> Any:
    """The 64-bit words that start at `address`, to index like an array."""
    return types.CPointer(types.uint64)(types.int64), _emit_pointer


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[0], context.get_value_type(signature.return_type))


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    """Start to bring the memory at `address` into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, values[0])
        return context.get_dummy_value()

    return types.void(types.int64), emit


def emit_prefetch(builder: Any, address: Any) -> None:
    pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    builder.call(function, [builder.inttoptr(address, pointer), word(0), word(2), word(1)])


@intrinsic
def address_of(context: Any, array: Any) -> Any:
    """The address of the first element of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), emit


@intrinsic
def add_scaled4(context: Any, target: Any, factor: Any, source: Any) -> Any:
    """Add `factor` times the four values at the address `source` to those at `target`, in one operation."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, word = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)
        target, source = (builder.inttoptr(values[k], lanes.as_pointer()) for k in (0, 2))
        one = builder.insert_element(lanes(ir.Undefined), values[1], word(0))
        factors = builder.shuffle_vector(one, one, ir.VectorType(word, 4)([0] * 4))
        terms = builder.fmul(factors, builder.load(source, align=8))
        builder.store(builder.fadd(builder.load(target, align=8), terms), target, align=8)
        return context.get_dummy_value()

    return types.void(types.int64, types.float64, types.int64), emit


@intrinsic
def transpose4(
    context: Any, source: Any, step: Any, shifts: Any, scales: Any, target: Any, pitch: Any
) -> Any:
    """Store (square − shifts)·scales transposed, for a 4 × 4 square. All arguments count in bytes.

    The compiler does not find these shuffles, and they are three times as fast as its strided loads.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source, step, shifts, scales, target, pitch = values
        pointer = ir.VectorType(ir.DoubleType(), 4).as_pointer()

        def at(base: Any, stride: Any, k: int) -> Any:
            return builder.inttoptr(builder.add(base, builder.mul(stride, stride.type(k))), pointer)

        def mix(left: Any, right: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), 4)(lanes))

        shift, scale = (builder.load(at(base, step, 0), align=8) for base in (shifts, scales))
        rows = [builder.load(at(source, step, k), align=8) for k in range(4)]
        a, b, c, d = (builder.fmul(builder.fsub(row, shift), scale) for row in rows)
        even = mix(a, b, 0, 4, 2, 6), mix(c, d, 0, 4, 2, 6)
        odd = mix(a, b, 1, 5, 3, 7), mix(c, d, 1, 5, 3, 7)
        columns = mix(*even, 0, 1, 4, 5), mix(*odd, 0, 1, 4, 5), mix(*even, 2, 3, 6, 7), mix(*odd, 2, 3, 6, 7)
        for k, column in enumerate(columns):
            builder.store(column, at(target, pitch, k), align=8)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 6), emit
