"""One interpreter for every equation, so that no equation is compiled and none can run code.

An instruction works on a tile of rows, which spreads the cost of decoding it. It is `STRIDE` integers: the
operation, the offset of its target register, and an offset and a mask for each of three operands. A register
that is the same in every row holds one vector, and has the mask 0; others have −1. A *listing* is the number
of instructions, the number of outputs, the instructions, and each output's register and slot.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from phifit.arrays import Floats, Ints
from phifit.compiled import lanes
from phifit.compiled.intrinsics import emit_prefetch, intrinsic
from phifit.compiled.jit import address_of, floats_at, ints_at, kernel, routine
from phifit.compiled.lanes import DOUBLE, VECTOR, WORD, Lanes, offsets

TILE = 128
#: Bytes from one register to the next. The padding keeps registers off the same cache sets.
PITCH = 8 * TILE + lanes.BYTES
STRIDE = 8

#: Their first operand is the number's bits, the number of a slot, or the number of a column.
_LEAVES = ("number", "slot", "column")
_ON_VECTORS: tuple[tuple[str, Callable[..., Lanes]], ...] = (
    ("copy", lambda a, b, c: a),
    ("add", lambda a, b, c: a + b),
    ("subtract", lambda a, b, c: a - b),
    ("multiply", lambda a, b, c: a * b),
    ("divide", lambda a, b, c: a / b),
    ("chain", lambda a, b, c: lanes.chain(a, b)),
    ("negative", lambda a, b, c: a.emit("fneg")),
    ("abs", lambda a, b, c: a.call("fabs")),
    ("sqrt", lambda a, b, c: a.call("sqrt")),
    ("floor", lambda a, b, c: a.call("floor")),
    ("exp", lambda a, b, c: lanes.exp(a)),
    ("log", lambda a, b, c: lanes.log(a)),
    ("sin", lambda a, b, c: lanes.sine(a, 0.0)),
    ("cos", lambda a, b, c: lanes.sine(a, 0.5)),
    ("power", lanes.power),
    ("maximum", lambda a, b, c: lanes.extreme(a, b, ">")),
    ("minimum", lambda a, b, c: lanes.extreme(a, b, "<")),
    ("if_positive", lambda a, b, c: a.test(">", 0.0).choose(b, c)),
)
_OF_C = (
    "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "erf", "erfc", "expm1", "log1p",
)  # fmt: skip
OPERATIONS = (*_LEAVES, *(name for name, _ in _ON_VECTORS), *_OF_C)


@intrinsic
def _execute(
    context: Any,
    instruction: Any,
    registers: Any,
    size: Any,
    columns: Any,
    start: Any,
    theta: Any,
    places: Any,
) -> Any:
    """Carry out one instruction on `size` bytes of each register. A slot's value is θ[places[slot]]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        instruction, registers, size, columns, start, theta, places = values

        def item(address: Any, index: Any, kind: Any = WORD) -> Any:
            return builder.load(builder.gep(builder.inttoptr(address, kind.as_pointer()), [index]))

        operation, target, *operands = (item(instruction, WORD(k)) for k in range(STRIDE))
        first, masks = operands[0], operands[1::2]
        target, *sources = (builder.add(registers, offset) for offset in (target, *operands[::2]))
        end = builder.and_(size, builder.or_(builder.or_(*masks[:2]), masks[2]))
        done = builder.append_basic_block()
        switch = builder.switch(operation, done)
        for number, name in enumerate(OPERATIONS):
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            if name == "number":
                Lanes.repeat(builder, builder.bitcast(first, DOUBLE)).store(target)
            elif name == "slot":
                Lanes.repeat(builder, item(theta, item(places, first), DOUBLE)).store(target)
            elif name == "column":
                _emit_column(builder, builder.add(item(columns, first), start), size, target)
            elif name in _OF_C:
                _emit_scalar(builder, name.replace("arc", "a"), sources[0], masks[0], end, target)
            else:
                with offsets(builder, end) as at:
                    addresses = map(builder.add, sources, (builder.and_(at, mask) for mask in masks))
                    result = dict(_ON_VECTORS)[name](*(Lanes.load(builder, each) for each in addresses))
                    result.store(builder.add(target, at))
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 7), emit


def _emit_column(builder: Any, source: Any, size: Any, target: Any) -> None:
    """Copy, reading nothing past the column's end. The next tile arrives while this one is worked on."""
    with offsets(builder, size) as at:
        pointer = builder.inttoptr(builder.add(source, at), VECTOR.as_pointer())
        mask, ones = Lanes.before(builder, at, size).value, VECTOR([1.0] * lanes.WIDTH)
        loaded = lanes.call(
            builder, "llvm.masked.load.v8f64.p0", pointer, ir.IntType(32)(8), mask, ones, result=VECTOR
        )
        Lanes(builder, loaded).store(builder.add(target, at))
        emit_prefetch(builder, builder.add(source, builder.add(at, WORD(8 * TILE))))


def _emit_scalar(builder: Any, function: str, source: Any, mask: Any, end: Any, target: Any) -> None:
    with offsets(
        builder, builder.select(builder.trunc(mask, ir.IntType(1)), end, WORD(lanes.BYTES)), 8
    ) as at:
        read, write = (
            builder.inttoptr(builder.add(each, at), DOUBLE.as_pointer()) for each in (source, target)
        )
        builder.store(lanes.call(builder, function, builder.load(read)), write)


@routine
def run(listing: int, registers: int, count: int, columns: int, start: int, theta: int, places: int) -> None:
    """Carry out a listing on `count` rows from `start`. `columns` is a table of addresses."""
    for k in range(ints_at(listing)[0]):
        _execute(listing + 16 + 8 * STRIDE * k, registers, 8 * count, columns, 8 * start, theta, places)


@kernel
def tabulate(listing: Ints, columns: Ints, theta: int, places: Ints, room: Floats, out: Floats) -> None:
    """Fill each row of `out` with an output."""
    registers, rows = (address_of(room) + 63) & -64, out.shape[1]
    for start in range(0, rows, TILE):
        count = rows - start if rows - start < TILE else TILE
        run(address_of(listing), registers, count, address_of(columns), start, theta, address_of(places))
        for j in range(out.shape[0]):
            source = floats_at(registers + listing[2 + STRIDE * listing[0] + 2 * j])
            for i in range(count):
                out[j, start + i] = source[i]
