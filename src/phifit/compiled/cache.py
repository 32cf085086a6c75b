"""Compiled kernels on disk, each under a digest of all that went into it.

Numba's own cache looks only at a kernel's file, though the machine code also holds the helpers and
constants of other files, and installers leave caches behind. This subclass keeps its folders and its
serialisation. It rests on Numba's internals, which is why the version of Numba is bounded.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from phifit.compiled import intrinsics
from phifit.errors import PhifitError
from phifit.files import replacing

_CHECKSUM_BYTES = sha256().digest_size


class KernelCache(FunctionCache):
    """One file for each signature and processor. A bad file or a full disk costs only a compilation."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function)
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if sha256(payload).digest() != checksum:
            return None
        # Numba would refresh the context here, and so load its whole compiler (0.3 s) for nothing.
        rtsys.initialize(context)
        return self._impl.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        path, payload = self._path(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
        with suppress(OSError, PhifitError):
            for earlier in path.parent.glob(f"{path.name.rpartition('-')[0]}-*"):
                earlier.unlink()
            with replacing(path) as draft:
                draft.write_bytes(sha256(payload).digest() + payload)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        use = _digest(signature, codegen.magic_tuple(), sys.implementation.cache_tag)
        code = _digest(numba.__version__, llvmlite.__version__, self._options, *ingredients(function, set()))
        return Path(self.cache_path, f"{function.__module__}.{function.__name__}-{use}-{code}.kernel")


def _digest(*parts: object) -> str:
    return sha256("\n".join(map(str, parts)).encode()).hexdigest()[:20]


def ingredients(value: object, seen: set[object]) -> Iterator[object]:
    """All that the compiler reads of `value`: of a function, its code and each global that the code names."""
    if getattr(value, "role", None) == "operation":
        value = getattr(intrinsics, cast(Any, value).__name__)
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, FunctionType):
        yield value.__module__, value.__qualname__
        if value not in seen and value.__module__.partition(".")[0] == "phifit":
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from ingredients((value.__code__, value.__defaults__, *cells, *_globals_of(value)), seen)
    elif isinstance(value, type) and value.__module__.partition(".")[0] == "phifit":
        yield repr(value)
        methods = (getattr(member, "__func__", member) for member in vars(value).values())
        yield from ingredients(tuple(each for each in methods if isinstance(each, FunctionType)), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_varnames
        yield from ingredients(value.co_consts, seen)
    elif isinstance(value, tuple):
        yield type(value).__name__, getattr(value, "_fields", len(value))
        for item in value:
            yield from ingredients(item, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    else:
        yield value.__name__ if isinstance(value, ModuleType) else repr(value)


def _globals_of(function: FunctionType) -> list[object]:
    """The values that the function names, directly or as attributes of one of this package's modules."""
    names, scopes = _names_in(function.__code__), [function.__globals__]
    for name in names:
        module = function.__globals__.get(name)
        if isinstance(module, ModuleType) and module.__name__.partition(".")[0] == "phifit":
            scopes.append(vars(module))
    return [scope[name] for scope in scopes for name in names if name in scope]


def _names_in(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return [*code.co_names, *inner]
