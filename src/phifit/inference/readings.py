"""The spread of new readings: by the rule that the fit remembers, or as the caller gives it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.arrays import array_column
from phifit.data.expected import select_as
from phifit.data.joining import stacked
from phifit.data.names import folded
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, Source
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, quoted
from phifit.expressions.syntax import Node
from phifit.expressions.undo import Undo
from phifit.expressions.weight_rule import columns_of_rule, rule_columns, rule_values
from phifit.notes import Note, Option
from phifit.warning import warn


@dataclass(frozen=True, eq=False)
class Readings:
    """A new row's weight is what `rule` gives, if there is one, times `weights`."""

    rule: WeightRule | None
    weights: Floats | float = 1.0

    @classmethod
    def of(
        cls, own: WeightRule | None, design: Design, new: Any, size: int, weights: Any, sigma: Any
    ) -> "Readings":
        """`own` is the fit's rule. What is given replaces it, but for one number that counts readings."""
        known = own is not None and own.option == "sigma"
        if sigma is not None and not known:
            remedy = " is for a fit that was made with it. Give the new rows' ", Option("weights"), "."
            raise OptionError("unused_option", Option("sigma"), *remedy)
        if sigma is not None:
            if weights is not None and not _is_number(weights):
                both = Option("sigma"), " and ", Option("weights"), " both set each row's spread."
                raise OptionError("bad_option", *both, " Give one of them.")
            found = _given("sigma", sigma, design, new, size)
        elif weights is not None and not (own and _is_number(weights) and _counts_readings(own, design, new)):
            return _given("weights", weights, design, new, size)
        elif own is None or is_readable(own, design, new):
            found = cls(own)
        else:
            warn(_unknown_spread(own, design))
            found = cls(None, own.typical**-2 if known else 1.0)
        if weights is None:
            return found
        if (count := _checked("weights", weights, size)[0]) < 1:
            fact = (
                f" is {count:g}. This fit knows each row's spread, so one number is how many readings were "
            )
            advice = "averaged. To give a weight in the place of the fit's, put it in a list."
            raise OptionError("bad_weight", Option("weights", text="weights"), fact, advice)
        return replace(found, weights=found.weights * count)

    def take(self, index: Ints) -> "Readings":
        return self if np.size(self.weights) == 1 else replace(self, weights=np.asarray(self.weights)[index])

    def spread(self, design: Design, new: Any, fitted: Floats) -> Floats | float:
        """Each row's standard deviation over that of a row of weight 1. NaN where the rule gives none."""
        if (rule := self.rule) is None:
            return self.weights**-0.5
        # A new reading has no y yet, so a rule on the response is read at the fitted value.
        columns = {}
        if (undo := _response(rule, design)) is not None:
            columns[undo.column] = undo.values(fitted)
        if others := {name: kind for name, kind in rule.columns.items() if name not in columns}:
            inputs = isinstance(new, Source) or others.keys() <= design.types.keys()
            source = design.open(new) if inputs else select_as(others, open_table(new))
            parts = source.sweep(partial(_columns, rule._replace(columns=others)))
            columns |= {name: stacked([part[name] for part in parts]) for name in others}
        values = rule_values(rule, columns, fitted)
        with np.errstate(all="ignore"):
            spread = values if rule.option == "sigma" else values**-0.5
        return np.where(values < 0, np.nan, spread) * self.weights**-0.5


def is_readable(rule: WeightRule, design: Design, new: Any = None) -> bool:
    """Whether the rule needs only the model's inputs and what `new` holds."""
    return bool(rule.text) and not _lacking(rule, design, new)


def lacks_weight(rule: WeightRule | None, design: Design, new: Any) -> bool:
    """Whether the fit had weights, whose units are arbitrary, and the new rows' own cannot be worked out."""
    return rule is not None and rule.option == "weights" and not is_readable(rule, design, new)


def _response(rule: WeightRule, design: Design) -> Undo | None:
    """The way from fitted values to the response, if the rule reads that and the left side nothing else."""
    left = design.outcome or Node("column", design.response_name)
    if len(names := left.columns()) > 1 or names[0] not in rule.columns or names[0] in design.types:
        return None
    return Undo.of(left)


def _lacking(rule: WeightRule, design: Design, new: Any) -> list[str]:
    response = _response(rule, design)
    others = [name for name in rule.columns if name not in (*design.types, response and response.column)]
    held = set(map(folded, _names(new))) if others else set()
    return [name for name in others if folded(name) not in held]


def _names(new: Any) -> tuple[str, ...]:
    return tuple(new.types) if isinstance(new, Source) else open_table(new).names if is_table(new) else ()


def _is_number(given: Any) -> bool:
    return np.isscalar(given) and not isinstance(given, str)


def _counts_readings(own: WeightRule, design: Design, new: Any) -> bool:
    """Where the fit's weights were plain values, or its rule cannot be read, a number is a weight."""
    return own.option == "sigma" or (not own.is_column and is_readable(own, design, new))


def _given(option: Any, given: Any, design: Design, new: Any, size: int) -> Readings:
    if not isinstance(given, str):
        values = _checked(option, given, size)
        return Readings(None, values**-2 if option == "sigma" else values)
    names = (*dict.fromkeys([*_names(new), *design.inputs]),)
    named = folded(given) in map(folded, names)
    if not named and not is_table(new) and given.isidentifier() and given != "fitted":
        fact = " names a column, but the new values have no names. Pass the values."
        raise OptionError("bad_weight", Option(option, given), fact)
    if given.strip() == "auto" and not named:
        raise OptionError("bad_weight", Option(option, given), " is for fitting. Leave it out here.")
    reads = (given,) if named else columns_of_rule(option, given, names)
    others = [name for name in reads if name not in design.types]
    source = None if not others else new if isinstance(new, Source) else open_table(new).select(others)
    types = {**design.types, **(source.types if source else {})}
    rule = WeightRule(option, given if named else given.strip(), {name: types[name] for name in reads})
    if not (named and source):
        return Readings(rule)
    if types[given].kind not in ("number", "duration"):
        raise DataError("bad_weight", f'The {option} "{given}" are not numbers. Give a numeric column.')
    values = np.concatenate([part[given] for part in source.sweep(partial(_columns, rule))])
    return _given(option, values, design, new, size)


def _columns(rule: WeightRule, chunk: Chunk) -> list[dict[str, Floats]]:
    return [rule_columns(rule, chunk)]


def _checked(option: str, given: Any, size: int) -> Floats:
    values = array_column(option, [given] if np.isscalar(given) else given).values.astype(float)
    noun = "weight" if option == "weights" else "sigma"
    if values.shape != (size,) and not np.isscalar(given):
        raise DataError(
            "bad_weight", f"There are {values.size:,} {noun}s for {size:,} rows. Give one for each."
        )
    if (bad := np.flatnonzero((values <= 0) | np.isinf(values))).size:
        raise DataError(
            "bad_weight", f"The {noun} at row {bad[0]} is {values[bad[0]]:g}. Give finite, positive {noun}s."
        )
    return values


def _unknown_spread(rule: WeightRule, design: Design) -> Note:
    named = f" (the new rows have no {quoted(_lacking(rule, design, None))})" if rule.text else ""
    if rule.option == "sigma":
        text = f"A new reading's sigma is not known{named}, and was taken to be a typical {rule.typical:.3g}."
        return Note("typical_sigma", text, " Give it with ", Option("sigma"), ".")
    return Note(
        "unit_weight",
        "This fit has weights, so the spread of a new reading depends on its own weight, which was taken to "
        f"be 1{named}. Give the new readings' weights, on the scale of the fit's. Use ",
        Option("weights"),
        "; or fit with a rule, such as ",
        Option("weights", "1/x**2"),
        ", which the model remembers.",
    )
