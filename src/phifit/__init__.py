"""Regression: pick the features and the loss; get the optimum, its uncertainty and a picture.

Names load on first use, so importing the package costs next to nothing.
"""

import concurrent.futures.thread  # noqa: F401  (it cannot be imported once the main thread has ended)
from importlib import import_module
from typing import TYPE_CHECKING, Any

from phifit import forks as _forks  # noqa: F401  (it must see every fork)
from phifit.version import __version__ as __version__

if TYPE_CHECKING:
    from phifit.api.compare import compare as compare
    from phifit.api.fit import fit as fit
    from phifit.api.groups import fit_groups as fit_groups
    from phifit.api.kernel import fit_kernel as fit_kernel
    from phifit.api.quantiles import fit_quantiles as fit_quantiles
    from phifit.api.rolling import fit_rolling as fit_rolling
    from phifit.data.open import read as read
    from phifit.display.plot import plot as plot
    from phifit.errors import PhifitError as PhifitError
    from phifit.errors import PhifitWarning as PhifitWarning
    from phifit.examples import example as example
    from phifit.losses.expectile import Expectile as Expectile
    from phifit.losses.huber import Huber as Huber
    from phifit.losses.lp import Lp as Lp
    from phifit.losses.mm import MM as MM
    from phifit.losses.quantile import Quantile as Quantile
    from phifit.objective.gradient_descent import GradientDescent as GradientDescent
    from phifit.objective.penalties import ElasticNet as ElasticNet
    from phifit.objective.penalties import Lasso as Lasso
    from phifit.objective.penalties import Ridge as Ridge
    from phifit.results.anova import anova as anova
    from phifit.results.fit import Fit as Fit
    from phifit.results.load import load as load

_HOMES = {
    "ElasticNet": "objective.penalties",
    "Expectile": "losses.expectile",
    "Fit": "results.fit",
    "GradientDescent": "objective.gradient_descent",
    "Huber": "losses.huber",
    "Lasso": "objective.penalties",
    "Lp": "losses.lp",
    "MM": "losses.mm",
    "PhifitError": "errors",
    "PhifitWarning": "errors",
    "Quantile": "losses.quantile",
    "Ridge": "objective.penalties",
    "anova": "results.anova",
    "compare": "api.compare",
    "example": "examples",
    "fit": "api.fit",
    "fit_groups": "api.groups",
    "fit_kernel": "api.kernel",
    "fit_quantiles": "api.quantiles",
    "fit_rolling": "api.rolling",
    "load": "results.load",
    "plot": "display.plot",
    "read": "data.open",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("phifit.sklearn")
    if name not in _HOMES:
        raise AttributeError(f"module 'phifit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"phifit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
