"""Every kernel of the package, wherever it is declared."""

import importlib
from pathlib import Path

import phifit
from phifit.compiled import jit


def all_kernels():
    top = Path(phifit.__path__[0])
    for path in top.rglob("*.py"):
        if "compiled.jit import" in path.read_text(encoding="utf-8") and path.stem != "__init__":
            importlib.import_module(".".join(path.relative_to(top.parent).with_suffix("").parts))
    return [each for each in jit.declared if each.role == "kernel"]
