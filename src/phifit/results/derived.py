"""The tables of `estimate` and `slope`, for one fit or from what a set keeps."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from phifit.absorbed.design import absorbed_in
from phifit.arrays import Floats
from phifit.data.alignment import index_of_new
from phifit.data.expected import select_as
from phifit.data.joining import all_rows
from phifit.data.names import folded
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, Labels, Source, has_value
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

if TYPE_CHECKING:
    from phifit.inference.derived import Quantity

#: The fits whose limits are sought at once: few enough for their trial points to stay in cache.
_BATCH = 1_024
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
    ". Under those two the scale is not the standard deviation of a blank, so it gives no detection limit.",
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
    training: Any

    @property
    def ranges(self) -> Ranges: ...

    def band(self, kind: str, level: float) -> Band: ...

    def has_interval(self) -> bool: ...


class _Used(NamedTuple):
    """Fits × the coefficients that a quantity uses. `root` is one of their covariance, on a further axis."""

    coef: Floats
    root: Floats
    lower: Floats
    upper: Floats
    df: Floats


def estimate_columns(quantities: Mapping[str, str], level: float, fit: Estimated) -> dict[str, Any]:
    """`quantities` holds the text of each by its name in the table."""
    from phifit.inference.derived import Quantity

    own, design, rows = fit.columns(level), fit.model.design, []
    check_one_response(fit.model, "Estimates are")
    unknown, further = np.full(fit.coef.size, np.nan), () if fit.scale is None else _scale_name(design)
    root = unknown[:, None] if fit.user_root is None else fit.user_root
    every = (
        fit.coef,
        root,
        own.get("lower", unknown),
        own.get("upper", unknown),
        np.broadcast_to(fit.df_terms, unknown.shape),
    )
    for text in quantities.values():
        quantity = Quantity.read(text, design, further)
        at = [design.names.index(name) for name in quantity.names if name not in further]
        coef, root, lower, upper, df = (values[at] for values in every)
        if scaled := len(at) < len(quantity.names):
            se, low, high = _scale_limits(fit, level)
            coef, lower, upper = np.r_[coef, fit.scale], np.r_[lower, low], np.r_[upper, high]
            (root := np.pad(root, (0, 1)))[-1, -1] = se
        rows.append(
            _derived(quantity, _Used(*(x[None] for x in (coef, root, lower, upper, df))), level, scaled)
        )
    return _table(quantities, rows, own)


def stored_estimates(
    quantities: Mapping[str, str],
    level: float,
    design: Design,
    stored: tuple[tuple[str, ...], Floats, Floats | None, Floats, Floats | None],
    roots: Callable[[tuple[str, ...]], Floats] | None = None,
) -> dict[str, Any] | None:
    """`estimate_columns` of many fits, under each other; None if that needs more than is stored.

    `stored` is a set's `Coefficients`. `roots` gives a root of each fit's covariance of some that are named.
    """
    from phifit.inference.derived import Quantity

    check_level(level)
    names, coef, se, df, term_df = stored
    others, rows = tuple(name for name in names if name not in design.names), []
    for text in quantities.values():
        quantity = Quantity.read(text, design, others + _scale_name(design))
        if not set(quantity.names) <= set(names):
            return None
        at = [names.index(name) for name in quantity.names]
        errors = np.full((len(coef), len(at)), np.nan) if se is None else se[:, at]
        root = errors[..., None]
        if se is not None and len(at) > 1:
            if roots is None:
                return None
            # Only the errors tell of coefficients that are fixed, unmeasured or unbounded.
            root = np.where((root > 0) & (root < np.inf), roots(quantity.names), root)
            # A fit may have kept no root, or one that lacks what a redundant column passed on.
            if not np.allclose(np.hypot.reduce(root, axis=-1)[errors > 0], errors[errors > 0], 1e-6, 0):
                return None
        each = df[:, None] if term_df is None else term_df[:, at]
        reach = t_multiplier(level, each) * errors
        used = coef[:, at], root, coef[:, at] - reach, coef[:, at] + reach, each
        batches = (_Used(*(x[k : k + _BATCH] for x in used)) for k in range(0, len(coef), _BATCH))
        rows.append(np.hstack([_derived(quantity, batch, level) for batch in batches]))
    tested = () if np.isnan(df).all() else ("lower", "upper")
    return _table(quantities, rows, ("estimate",) if se is None else ("estimate", "se", *tested))


def _scale_name(design: Design) -> tuple[str, ...]:
    return () if SCALE in (*design.names, *(term.name for term in design.terms)) else (SCALE,)


def _derived(quantity: "Quantity", used: _Used, level: float, scaled: bool = False) -> Floats:
    """(value, error, lower, upper) × fits. If it is `scaled`, the last coefficient is the residual scale."""
    from phifit.inference.derived import Region

    coef, root, ends = used.coef, used.root, np.array([used.lower, used.upper])
    (value, gradient), limits = quantity.at(coef), np.full((2, len(coef)), np.nan)
    value[np.isnan(coef).any(axis=1)] = np.nan
    error = np.hypot.reduce(np.einsum("fk,fkm->fm", gradient, root), axis=1, initial=0.0)
    error[~np.isfinite(value)] = np.nan
    known = np.isfinite(value) & ~np.isnan(ends).any(axis=(0, 2))
    if coef.shape[1] == 1:
        limits[:, known] = quantity.limits(Region(coef[known], None, ends[:, known, 0].T))
        return np.vstack([value, error, limits])
    endless = np.isfinite(value) & np.isinf(ends).any(axis=(0, 2))
    limits[:, endless], at = [[-np.inf], [np.inf]], known & ~endless & np.isfinite(error)
    if scaled:
        reach = t_multiplier(level, np.inf) * root[at]
        limits[:, at] = quantity.limits_with_scale(coef[at], reach, ends[:, at, -1])
    else:
        reach = t_multiplier(level, used.df[at].min(axis=1))[:, None, None] * root[at]
        limits[:, at] = quantity.limits(Region(coef[at], reach))
    return np.vstack([value, error, limits])


def _table(quantities: Mapping[str, str], rows: list[Floats], shown: Container[str]) -> dict[str, Any]:
    """From each quantity's `_derived`: a row for each fit and quantity."""
    values = np.stack(rows, axis=-1)
    table = dict(zip(("estimate", "se", "lower", "upper"), values.reshape(4, -1), strict=True))
    return {"term": list(quantities) * values.shape[1]} | {
        name: table[name] for name in table if name in shown
    }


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
    tangent, root = (model, None) if band is None else band.linearised(name)
    low, high = fit.ranges.get(name, (0.0, 0.0))
    terms = _steps(design, name) or {name: None}
    slopes = [
        Slope(model, name, step, high - low or abs(high) or 1.0, tangent, root) for step in terms.values()
    ]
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


def as_coefficient(name: str, at: Any, design: Design) -> tuple[str, int] | None:
    """Where the slope in an input is its coefficient everywhere: that name, and the rows that `at` has."""
    name = _input(name, design)
    reading = [
        k for k, node in enumerate([*design.variables, design.offset]) if node and name in node.columns()
    ]
    if not design.linear or name not in design.names or len(reading) != 1:
        return None
    uses = [factor.variable for product in design.products for factor in product.monomial]
    uses += [variable for family in design.families for variable in family.variables]
    if uses.count(reading[0]) != 1:
        return None
    given = _given(at, design, name)
    return name, 1 if given is None else all_rows(given).size


def _steps(design: Design, name: str) -> dict[str, Any]:
    """For a category or a boolean, the two values that each term compares, as columns of one row."""
    held, levels = design.types.get(name), design.levels.get(name, ())
    if held and held.boolean and not levels:
        return {name: (np.zeros(1), np.ones(1))}
    if len(levels) == 1:
        cause = f'"{name}" is "{levels[0]}" in every fitted row, so there is no level to compare that with.'
        raise OptionError("one_level", cause, name=name)
    values: Any = [Labels(np.array([k], np.int32), levels) for k in range(len(levels))]
    if held and held.kind == "number":  # Other terms may read it as a number.
        values = np.array([[float({"False": "0", "True": "1"}.get(label, label))] for label in levels])
    return {f"{name}[T.{label}]": (values[0], values[k]) for k, label in enumerate(levels) if k}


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
    chunk = Chunk(1, {}) if given is None else all_rows(given)
    if (count := len(slopes) * chunk.size) > MOST_AVERAGES:
        fact = f"That is {count:,} averages over the fitted rows, and the limit is {MOST_AVERAGES:,}. Give "
        raise OptionError("too_large", fact, Option("at", text="at"), " every input, or fewer rows.")
    held = [chunk.take(np.array([k])).columns for k in range(chunk.size)]
    found = np.full((2, count), np.nan)
    for k, (slope, row) in enumerate(product(slopes, held)):
        if all(has_value(value).all() for value in row.values()):
            size, total, gradient = fit.training.problem.rows.sweep(partial(slope.summed, row))
            error = 0.0 if slope.root is None else np.linalg.norm(gradient @ slope.root)
            found[:, k] = total / size, error / size + 0 * total
    return found
