"""A `Fit` as records: its JSON values, and the check of a saved one."""

from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np

from phifit.results.fit.core import FitCore
from phifit.results.tables import plain
from phifit.results.weights import weight_values

F = TypeVar("F", bound=FitCore)


def to_dict(fit: FitCore) -> dict[str, Any]:
    penalty, selection, statistics = fit.penalty, fit.selection, fit.stats(quick=True)
    keyed = {
        name: dict(zip(fit.names, np.reshape(values, fit.coef.shape).T, strict=True))
        for name, values in fit.columns().items()
        if name not in ("response", "term")
    }
    found = {
        "formula": fit.formula,
        "loss": fit.loss.name,
        "penalty": penalty and {"name": penalty.name, "l1_ratio": penalty.l1_ratio, **asdict(penalty)},
        "constraints": fit.constraints,
        **weight_values(fit.weight_rule),
        "coef": keyed.pop("estimate"),
        "se": keyed.get("se"),
        **keyed,
        "se_method": fit.errors.method if fit.errors and "se" in keyed else None,
        "aliased": fit.aliased,
        **({"smooths": list(map(asdict, fit.smooth_terms))} if fit.smooth_terms else {}),
        **{name: statistics.pop(name, None) for name in ("objective", "scale", "n", "df_resid")},
        "stats": statistics,
        "solution": {name: value for name, value in vars(fit.solution).items() if name != "history"},
        "selection": selection
        and {
            "curves": list(map(asdict, selection.curves)),
            "folds": selection.folds,
            "score": selection.criterion,
            "notes": selection.notes,
        },
        "notes": fit.notes,
    }
    return plain(found)


def restored(cls: type[F], record: object) -> F:
    """The fit that was saved as `record`, once its parts are seen to fit together."""
    from phifit.inference.profile import LEVELS, Profile
    from phifit.results.saving import codec
    from phifit.results.saving.schema import require, require_shape
    from phifit.tuning.record import Selection

    numbers = dict.fromkeys(("objective", "scale", "chi2"), codec.numbers)
    fit = codec.restored(cls, record, selection=Selection, profile=Profile, **numbers)
    each, width = fit.coef.shape[:-1], len(fit.names)
    require(fit.objective is not None, "the objective is missing")
    for name, values in fit.stats().items():
        shape = () if name in ("n", "df_resid") else each
        require(np.shape(values) == shape, f"{name} needs a value per response")
    if fit.errors is not None and fit.errors.root is not None and not (width or fit.errors.root.size):
        fit = replace(fit, errors=replace(fit.errors, root=np.empty((0, 0))))  # JSON keeps no empty shape
    if fit.errors is not None:
        require_shape(fit.errors.root, "root", *each, width, None)
        require(set(fit.errors.unmeasured) <= set(range(width)), "unmeasured names no coefficient")
        require(set(fit.errors.unbounded) <= set(range(width)), "unbounded names no coefficient")
        require(set(fit.errors.fixed) <= set(range(width)), "fixed names no coefficient")
        require_shape(fit.errors.term_df, "term_df", width)
        for root in (fit.errors.ends or {}).values():
            require_shape(root, "ends", width, None)
    if fit.profile is not None:
        require_shape(fit.profile.centre, "centre", width)
        require_shape(fit.profile.ends, "ends", len(LEVELS), 2, width)
        require(fit.profile.df > 0 and not each, "the profile is not that of one response")
    require_shape(fit.solution.history, "history", None, width)
    require(all(low <= high for low, high in fit.ranges.values()), "a range ends before it starts")
    require(fit.stored is None or len(fit.stored.marks) in (0, 4), "marks needs four sums")
    require(fit.penalty is None or fit.penalty.strength != "auto", "the penalty has no strength")
    return fit
