"""Numba's settings, and what it makes of each role that `jit.py` declares."""

from contextlib import suppress
from typing import Any

from llvmlite import binding
from numba import config, njit, types
from numba.core import event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from phifit.compiled import intrinsics
from phifit.compiled.cache import KernelCache
from phifit.errors import OptionError
from phifit.progress import announce

#: Kernels allocate nothing, so they need no reference counts, which would only lengthen the compilation.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}
#: Numba's own, since it asks for helpers while it holds it: a second lock could deadlock.
lock: Any = global_compiler_lock
#: Holds the routines' machine code in memory.
_routines: list[Any] = []
_NO_CACHE = "No folder for the machine code can be written to: set NUMBA_CACHE_DIR to one that can."

if config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise OptionError(
        "jit_disabled",
        "NUMBA_DISABLE_JIT is set, but phifit's kernels read memory by address, so they run only when "
        "compiled. Unset it, or set it to 0.",
    )


def kernel(function: Any) -> Any:
    return _cached(njit(**_OPTIONS)(function), function)


def routine(function: Any) -> Any:
    signature = types.void(*[types.int64] * function.__code__.co_argcount)
    compiled: Any = CFunc(function, (signature.args, signature.return_type), {}, {"error_model": "numpy"})
    _cached(compiled, function).compile()
    _routines.append(compiled)
    binding.add_symbol(name := f"phifit{function.__name__}", compiled.address)
    return types.ExternalFunction(name, signature)


def helper(function: Any) -> Any:
    return njit(**_OPTIONS | _INNER)(function)


def operation(function: Any) -> Any:
    return getattr(intrinsics, function.__name__)


def type_of(compiled: Any) -> Any:
    """The type by which Numba knows one of the above, in the kernel that it is compiling."""
    return cpu_target.typing_context.resolve_value_type(compiled)


def _cached(compiled: Any, function: Any) -> Any:
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = KernelCache(function, _OPTIONS | _INNER)
    return compiled


def _can_keep() -> bool:
    with suppress(RuntimeError):
        return bool(KernelCache(kernel, {}))
    return False


def expect_warmup() -> None:
    """Refuse to compile ahead what could not be kept; and explain no wait, since it was asked for."""
    if not _can_keep():
        raise OptionError("no_cache", f"Warming up would be in vain. {_NO_CACHE}")
    _Announcer.wanted = False


class _Announcer(event.Listener):
    """Numba tells it of every compilation, and of nothing that the cache supplies."""

    wanted = True

    def on_start(self, event: Any) -> None:
        if self.wanted and str(event.data["dispatcher"].py_func.__module__).startswith("phifit."):
            announce(
                "Compiling for first use, which takes some seconds. `phifit warmup` does it all ahead."
                if _can_keep()
                else f"Compiling, which takes some seconds in every run. {_NO_CACHE}"
            )

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
