"""The tables of `estimate` and `slope`, for one fit."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.arrays import Floats
from phifit.data.alignment import index_of_new
from phifit.data.expected import select_as
from phifit.data.names import folded
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, Source, has_value
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, suggestion
from phifit.inference.distributions import check_level, t_multiplier
from phifit.inference.fitted import check_one_response
from phifit.inference.intervals import Band
from phifit.inference.ranges import Ranges
from phifit.inference.slopes import Slope
from phifit.models.base import Model
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.covariance import Covariance
from phifit.objective.problem import Loss
from phifit.warning import warn

#: The most averages that one call takes, since each is a pass over the fitted rows.
MOST_AVERAGES = 1_000
#: What arithmetic calls the fit's scale, unless a term has that name.
SCALE = "scale"
_NO_SCALE_LIMITS = Note(
    "no_scale_limits",
    "What reads the scale has no error or interval here. Those need least squares with classical errors, and "
    "neither ",
    Option("sigma", text="sigma"),
    " nor ",
    Option("weights", "auto"),
    ".",
)
_NO_SLOPE = Note(
    "undefined_slope",
    "Some slopes are NaN: an input is missing or leaves the model's domain, the curve is vertical there, or "
    "the data does not determine it, as where one input cannot change without another.",
)


class Estimated(Protocol):
    """What arithmetic on coefficients needs of a fit."""

    model: LinearModel
    coef: Floats
    user_root: Floats | None
    df_terms: Floats | float
    df_resid: float
    scale: Any
    loss: Loss
    errors: Covariance | None
    weight_rule: WeightRule | None

    def columns(self, level: float) -> dict[str, Any]: ...


class Sloped(Protocol):
    """What slopes need of a fit, which may be a kernel's. `training` leads to the rows, if it has them."""

    model: Model
    ranges: Ranges
    training: Any

    def band(self, kind: str, level: float) -> Band: ...

    def has_interval(self) -> bool: ...


def estimate_columns(quantities: Mapping[str, str], level: float, fit: Estimated) -> dict[str, Any]:
    """`quantities` holds the text of each by its name in the table."""
    from phifit.inference.derived import Quantity, Region

    own, design, rows = fit.columns(level), fit.model.design, []
    check_one_response(fit.model, "Estimates are")
    taken = fit.scale is None or SCALE in (*design.names, *(term.name for term in design.terms))
    for text in quantities.values():
        quantity = Quantity.read(text, design, () if taken else (SCALE,))
        coef, root, used, scaled = fit.coef, fit.user_root, quantity.used, len(quantity.names) > fit.coef.size
        lower, upper = (own.get(end, np.full(coef.size, np.nan)) for end in ("lower", "upper"))
        if scaled:
            se, low, high = _scale_limits(fit, level)
            coef, lower, upper = np.r_[coef, fit.scale], np.r_[lower, low], np.r_[upper, high]
            if root is not None:
                (root := np.pad(root, (0, 1)))[-1, -1] = se
        (value,), (gradient,) = quantity.at(coef)
        known = root is not None and np.isfinite(value) and not np.isnan(coef[used]).any()
        error = np.hypot.reduce(gradient @ root[used], initial=0.0) if known and root is not None else np.nan
        limits, ends = np.full(2, np.nan), (lower[used], upper[used])
        if "lower" in own and np.isfinite(value):
            if len(used) == 1 and not np.isnan(ends).any():
                limits = quantity.limits(Region(coef, None, (ends[0][0], ends[1][0])))
            elif np.isinf(ends).any():
                limits = np.array([-np.inf, np.inf])
            elif root is not None and np.isfinite(error) and scaled:
                reach = t_multiplier(level, np.inf) * root[:-1, :-1]
                limits = (
                    quantity.limits_with_scale(coef, reach, np.array([low, high]))
                    if high
                    else np.full(2, value)
                )
            elif root is not None and np.isfinite(error):
                df = np.broadcast_to(fit.df_terms, coef.shape)[used].min()
                limits = quantity.limits(Region(coef, t_multiplier(level, df) * root))
        rows.append([value, error, *limits])
    table = dict(zip(("estimate", "se", "lower", "upper"), np.transpose(rows), strict=True))
    return {"term": list(quantities)} | {name: values for name, values in table.items() if name in own}


def _scale_limits(fit: Estimated, level: float) -> Floats:
    """The scale's standard error and limits, where df·s²/σ² is χ² and independent of the coefficients."""
    from scipy.special import chdtri

    unsuited = (rule := fit.weight_rule) is not None and (rule.curve is not None or rule.option == "sigma")
    if unsuited or not (
        fit.loss.quadratic and fit.errors and fit.errors.method == "classical" and fit.errors.testable
    ):
        warn(_NO_SCALE_LIMITS)
        return np.full(3, np.nan)
    df, tails = fit.df_resid, np.array([1 - level, 1 + level]) / 2
    with np.errstate(all="ignore"):
        return fit.scale / np.sqrt(np.r_[2 * df, chdtri(df, tails) / df])


def slope_columns(name: str, at: Any, level: float, fit: Sloped) -> dict[str, Any]:
    """A row for each row of `at`; under each other for a category's levels."""
    check_level(level)
    model, design = fit.model, fit.model.design
    if isinstance(model, LinearModel):
        check_one_response(model, "Slopes are")
    name = _input(name, design)
    if design.absorbed and any(name in each.columns for each in absorbed_in(design).levels_of.categories):
        raise OptionError(
            "absorbed_input",
            f'The levels of "{name}" are absorbed. See ',
            Option("effects", "FILE", "effects()"),
            ".",
            name=name,
        )
    band = fit.band("confidence", level) if fit.has_interval() else None
    tangent, root = (model, None) if band is None else band.linearised()
    low, high = fit.ranges.get(name, (0.0, 0.0))
    levels = design.levels.get(name, ())
    terms = {f"{name}[T.{label}]": k for k, label in enumerate(levels) if k} or {name: 0}
    slopes = [Slope(model, name, k, high - low or abs(high) or 1.0, tangent, root) for k in terms.values()]
    given = _given(at, design, name)
    if given is not None and (design.stacked or set(design.inputs) <= set(given.types)):
        parts = [part for slope in slopes for part in given.sweep(slope.each)]
        values, errors = np.hstack([np.empty((2, 0)), *parts])
    else:
        values, errors = _averages(slopes, given, fit)
    if np.isnan(values).any():
        warn(_NO_SLOPE)
    table = {"term": np.repeat(list(terms), values.size // len(terms)).tolist(), "estimate": values}
    if band is None:
        return table
    reach = band.reach(values, errors, 1.0)
    return table | {"se": errors, "lower": values - reach, "upper": values + reach}


def index_of(at: Any, design: Design, name: str) -> Any:
    """The labels of the rows of a slope's table, where those are the rows of `at`."""
    return None if at is None or _input(name, design) in design.levels else index_of_new(at, design.inputs)


def _input(name: str, design: Design) -> str:
    for known in (name, *(one for one in design.inputs if folded(one) == folded(str(name)))):
        if known in design.inputs:
            return known
    hint = suggestion(str(name), design.inputs, "inputs")
    raise OptionError("unknown_input", f'The model reads no column "{name}". {hint}', name=name)


def _given(at: Any, design: Design, name: str) -> Source | None:
    """The inputs that `at` has. Values without a name are those of the input itself."""
    if at is None or design.stacked:
        return None if at is None else design.open(at if np.ndim(at) else [at])
    at = at if is_table(at) else {name: at}
    if isinstance(at, Mapping):
        size = max((len(values) for values in at.values() if np.ndim(values)), default=1)
        at = {key: values if np.ndim(values) else [values] * size for key, values in at.items()}
        for key in at:
            _input(key, design)
    table = open_table(at)
    present = set(map(folded, table.names))
    types = {key: one for key, one in design.types.items() if folded(key) in present}
    return select_as(types or design.types, table)


def _averages(slopes: list[Slope], given: Source | None, fit: Sloped) -> Floats:
    """Over the fitted rows, with the inputs that are `given` held at each of their rows in turn."""
    if fit.training is None:
        raise DataError(
            "no_rows",
            "This model was loaded or unpickled, so it has no rows to average over. Give every input in ",
            Option("at", text="at"),
            ".",
        )
    chunks = [] if given is None else given.sweep(_alone)
    if (count := len(slopes) * (1 if given is None else sum(chunk.size for chunk in chunks))) > MOST_AVERAGES:
        fact = f"That is {count:,} averages over the fitted rows, and the limit is {MOST_AVERAGES:,}. Give "
        raise OptionError("too_large", fact, Option("at", text="at"), " every input, or fewer rows.")
    held = [chunk.take(np.array([k])).columns for chunk in chunks for k in range(chunk.size)]
    found = np.full((2, count), np.nan)
    for k, (slope, row) in enumerate(
        (one, row) for one in slopes for row in ([{}] if given is None else held)
    ):
        if all(has_value(value).all() for value in row.values()):
            size, total, gradient = fit.training.problem.rows.sweep(partial(slope.summed, row))
            error = 0.0 if slope.root is None else np.linalg.norm(gradient @ slope.root)
            found[:, k] = total / size, error / size + 0 * total
    return found


def _alone(chunk: Chunk) -> list[Chunk]:
    return [chunk]
