"""How kernels are declared, and the few machine operations that they use. Numba is imported only to run one.

Kernels are compiled without fast-math, which would break compensated arithmetic and NaN checks.
A sum that may be reordered, and so vectorised, says so itself with `add_unordered` or `add_product`.
"""

import os
from collections.abc import Callable
from functools import update_wrapper
from hashlib import sha1
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

#: A `range` whose turns are independent, have no branch on the index, and share only unordered sums.
#: Interpreted, it takes them all at once, with an array as the index.
each = range

#: Those of the modules imported so far.
declared: list["Declared"] = []
_interpreter: Any = None


class Declared:
    """A function for Numba, which gets it when first it is needed."""

    __name__: str
    __wrapped__: Any

    def __init__(self, function: Callable[..., Any], role: str, interpretable: bool = False) -> None:
        update_wrapper(self, function)
        self.role, self.interpretable, self._compiled = role, interpretable, None
        declared.append(self)

    @property
    def compiled(self) -> Any:
        from phifit.compiled import machine

        with machine.lock:
            if self._compiled is None:
                # Machine code from the cache calls routines by name, so they must be there before it.
                for other in declared if self.role == "kernel" else ():
                    if other.role == "routine":
                        _ = other.compiled
                self._compiled = getattr(machine, self.role)(self.__wrapped__)
        return self._compiled

    @property
    def _numba_type_(self) -> Any:
        from phifit.compiled.machine import type_of

        return type_of(self.compiled)

    def __call__(self, *arguments: Any) -> Any:
        if (interpreter := _interpreter) is not None:
            if (result := interpreter.run(self, arguments)) is not NotImplemented:
                return result
            stop_interpreting()
        return (self._compiled or self.compiled)(*arguments)

    def __reduce__(self) -> str:
        return self.__name__


def kernel(function: F) -> F:
    """Compile `function` on first use, without the GIL, and keep it on disk where a folder is writable."""
    return cast(F, Declared(function, "kernel"))


def interpretable(function: F) -> F:
    """A kernel that means the same in Python, and writes only to the arrays among its arguments."""
    return cast(F, Declared(function, "kernel", interpretable=True))


def routine(function: F) -> F:
    """Compile `function` once, for kernels to call by address. It takes integers and returns nothing.

    A helper is optimised anew inside each kernel that calls it, which for a long one is most of a first run.
    """
    return cast(F, Declared(function, "routine"))


def helper(function: F) -> F:
    """Compile `function` for kernels to call. It has no Python entry point, which halves its compile time."""
    return cast(F, Declared(function, "helper"))


def prefer_interpreting() -> None:
    """Unless there is machine code on disk, interpret kernels for as long as that is quicker than compiling.

    This is for a process that makes one fit. Sums are taken in another order, so a longer program would see
    the last digits of a result change when the compiler took over.
    """
    global _interpreter
    if not any(any(folder.glob("*.kernel")) for folder in _cache_folders()):
        from phifit.compiled.interpreted import Interpreter

        _interpreter = Interpreter()


def stop_interpreting() -> None:
    global _interpreter
    _interpreter = None


def interpreting() -> bool:
    return _interpreter is not None


def _cache_folders() -> list[Path]:
    """Where Numba keeps this package's kernels. To ask it would take as long as an interpreted fit."""
    here = Path(os.path.abspath(__file__)).parent
    name = f"{here.name}_{sha1(bytes(here), usedforsecurity=False).hexdigest()}"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, name)]
    users = (
        os.environ.get("XDG_CACHE_HOME", "~/.cache") + "/numba",
        "~/Library/Caches/numba",
        "~/AppData/Local/numba/Cache",
    )
    return [here / "__pycache__", *(Path(os.path.expanduser(folder), name) for folder in users)]


def _operation(name: str) -> Callable[..., Any]:
    """The function of this name in `intrinsics.py`, which says what it does, or in `interpreted.py`."""

    def named() -> None: ...

    named.__name__ = name
    return Declared(named, "operation")


fma, add_unordered, add_product = map(_operation, ("fma", "add_unordered", "add_product"))
floats_at, ints_at, words_at = map(_operation, ("floats_at", "ints_at", "words_at"))
address_of, prefetch = map(_operation, ("address_of", "prefetch"))
add_scaled4, transpose4 = map(_operation, ("add_scaled4", "transpose4"))
