"""Fits that between them reach every kernel, and so compile it for the types that real fits pass."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from phifit.api.fit import fit
from phifit.api.groups import fit_groups
from phifit.api.kernel import fit_kernel
from phifit.api.rolling import fit_rolling
from phifit.compiled.jit import stop_interpreting
from phifit.compiled.machine import expect_warmup
from phifit.objective.penalties import Lasso
from phifit.progress import showing, tracked

#: Enough for the methods that sample, and for several blocks whose sums are merged.
_MANY_ROWS = 300_000


def warm_up() -> None:
    """Compile every kernel that the cache lacks."""
    expect_warmup()
    stop_interpreting()
    fits = list(_fits())
    with showing(None), warnings.catch_warnings(action="ignore"):
        for make in tracked(fits, len(fits), "Compiling"):
            make().summary()


def _fits() -> Iterator[Callable[[], Any]]:
    few, many = _table(300), _table(_MANY_ROWS)
    for loss in "l2", "l1", "huber", "mm":
        for formula in "y ~ poly(x, 2) + C(group)", "y ~ x | firm":
            yield partial(fit, formula, few, loss=loss)
    yield partial(fit, "y ~ x + z", few, cluster="group", se="CR2")
    yield partial(fit, "y ~ x + z", few, se="bootstrap")
    yield partial(fit, "y ~ x + z", few, penalty=Lasso())
    yield partial(fit, "y ~ x + z", few, constraints="x >= z")
    yield partial(fit, "y ~ rbf(x, 4)", few)
    yield partial(fit, "y = a*exp(b*x)", few)
    yield partial(fit, "y ~ x | firm + year", few, se="HC3")
    yield partial(fit, "y ~ x + z", many, cluster="firm")
    yield partial(fit, "y ~ x + z", many, loss="l1")
    yield partial(fit, "y ~ s(x)", many)
    yield partial(fit_groups, "y ~ x", many, by="group")
    # Residuals that are only rounding are summed row by row.
    yield partial(fit_groups, "y ~ x", few | {"y": few["x"] / 3}, by="group")
    yield partial(fit_rolling, "y ~ x", few, window=30)
    # A random walk is rough enough for the Laplacian kernel to be tuned.
    yield partial(fit_kernel, np.arange(300.0), np.cumsum(few["z"]))
    wide = np.random.default_rng(0).normal(size=(60, 100))
    yield partial(fit_kernel, wide, few["y"][:60], kernel="rbf")


def _table(size: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, size))
    group, firm, year = (rng.integers(levels, size=size) for levels in (6, 60, 12))
    return {"x": x, "z": z, "y": np.exp(x / 2) + z + noise, "group": group, "firm": firm, "year": year}
