"""Kernels run as the Python that they are, which for a small fit is much quicker than compiling them.

A kernel keeps its code and is given other globals: this module's twins of the machine operations, NumPy's
arithmetic, which overflows and divides by zero as compiled code does, and loops that count their work.
The work is counted and not timed, so that the same command always takes the same way.
"""

import builtins
import ctypes
import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from threading import current_thread, main_thread
from types import FunctionType
from typing import Any

import numpy as np

#: The work, in turns of a loop, that takes about twice as long as loading Numba and its cache.
BUDGET = 1_500_000
#: The cost in turns of an `each` loop, and the rows that add one to it; and the cost of an `fma`.
_EACH, _ROWS_PER_TURN, _FMA = 5, 100, 20
#: A call with a larger array or a longer loop is the start of more work than the budget allows.
_LARGEST, _LONGEST = 50_000, 10_000
_SPLITTER = 2.0**27 + 1
_indices = lru_cache(maxsize=256)(np.arange)


class _Spent(Exception):
    """The budget ran out."""


class Interpreter:
    """Runs kernels until it meets one that it cannot, or has spent its budget."""

    def __init__(self, budget: float = BUDGET) -> None:
        self.left = budget
        self._functions: dict[Any, Callable[..., Any]] = {}
        self._names = {"range": self._range, "each": self._each, "fma": self._fma, "min": _min, "max": _max}

    def run(self, kernel: Any, arguments: tuple[Any, ...]) -> Any:
        """The kernel's result; or NotImplemented, with the arguments as they came."""
        arrays = [value for value in arguments if isinstance(value, np.ndarray)]
        large = any(array.size > _LARGEST for array in arrays)
        if large or not kernel.interpretable or current_thread() is not main_thread():
            return NotImplemented
        numbers = [np.float64(value) if type(value) is float else value for value in arguments]
        before = [(array, array.copy()) for array in arrays if array.flags.writeable]
        try:
            with np.errstate(all="ignore"):
                return _plain(self._function(kernel)(*numbers))
        except (_Spent, ArithmeticError, ValueError):  # Unlike machine code, Python refuses 1/0.
            for array, values in before:
                array[...] = values
            return NotImplemented

    def _function(self, declared: Any) -> Callable[..., Any]:
        if declared.role == "operation":
            return _TWINS[declared.__name__]
        if declared not in self._functions:
            source, scope = declared.__wrapped__, {"__builtins__": builtins, **self._names}
            for name in source.__code__.co_names:
                if name in source.__globals__ and name not in scope:
                    value = source.__globals__[name]
                    if isinstance(value, type(declared)):
                        value = self._function(value)
                    scope[name] = getattr(np, name) if value is getattr(math, name, None) else value
            self._functions[declared] = FunctionType(source.__code__, scope, None, source.__defaults__)
        return self._functions[declared]

    def _range(self, *limits: int) -> Iterator[int]:
        if len(turns := range(*limits)) > _LONGEST or self.left < 0:
            raise _Spent
        for turn in turns:
            self.left -= 1
            yield turn

    def _each(self, *limits: int) -> tuple[Any, ...]:
        index = _indices(*limits)
        self.left -= _EACH + index.size // _ROWS_PER_TURN
        return (index,) if index.size else ()

    def _fma(self, a: Any, b: Any, c: Any) -> Any:
        self.left -= _FMA
        return fma(a, b, c)


def _plain(result: Any) -> Any:
    """Python's own numbers, which compiled kernels return."""
    if isinstance(result, tuple):
        return tuple(map(_plain, result))
    return result.item() if isinstance(result, np.generic) else result


def _min(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if isinstance(a, np.ndarray) else min(a, b)


def _max(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if isinstance(a, np.ndarray) else max(a, b)


def fma(a: Any, b: Any, c: Any) -> Any:
    """Exact where a·b cancels c, as it does in double-double arithmetic; elsewhere within a rounding.

    Dekker's product is taken of the mantissas, whose halves cannot overflow.
    """
    (x, x_power), (y, y_power) = np.frexp(a), np.frexp(b)
    x_high, y_high = x * _SPLITTER - (x * _SPLITTER - x), y * _SPLITTER - (y * _SPLITTER - y)
    x_low, y_low = x - x_high, y - y_high
    error = (x_high * y_high - x * y) + x_high * y_low + x_low * y_high + x_low * y_low
    total = (product := a * b) + c
    part = total - product
    rest = (product - (total - part)) + (c - part) + np.ldexp(error, x_power + y_power)
    return np.where(np.isfinite(total), total + rest, total)[()]


def _add_unordered(total: Any, term: Any) -> Any:
    return total + np.add.reduce(term, None)


def _add_product(total: Any, a: Any, b: Any) -> Any:
    return total + (a.dot(b) if isinstance(a, np.ndarray) else a * b)


class _Pointer:
    """Unlike an array that started at the address, it reads backwards for a negative index."""

    def __init__(self, memory: Any, address: int) -> None:
        self._memory, self._start = memory, np.int64(address // 8 - 1)

    def __getitem__(self, index: Any) -> Any:
        return self._memory[self._start + index]

    def __setitem__(self, index: Any, values: Any) -> None:
        self._memory[self._start + index] = values


def _pointers(kind: type) -> Callable[[int], _Pointer]:
    """They index one view of all addresses, which must never be printed or copied."""
    memory: Any = (ctypes.c_char * (1 << 62)).from_address(8)
    return partial(_Pointer, np.frombuffer(memory, kind))


def _transpose4(source: int, step: int, shifts: int, scales: int, target: int, pitch: int) -> None:
    floats, four = _TWINS["floats_at"], np.arange(4)
    square = floats(source)[four[:, None] * (step // 8) + four] - floats(shifts)[four]
    floats(target)[four[:, None] + four * (pitch // 8)] = square * floats(scales)[four]


_TWINS: dict[str, Callable[..., Any]] = {
    "add_unordered": _add_unordered,
    "add_product": _add_product,
    "floats_at": _pointers(np.float64),
    "ints_at": _pointers(np.int64),
    "words_at": _pointers(np.uint64),
    "address_of": lambda array: array.ctypes.data,
    "prefetch": lambda address: None,
    "transpose4": _transpose4,
}
