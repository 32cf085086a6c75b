"""The penalties, as frozen records.

Each adds strength · Σ factor·(l1_ratio·|b| + (1 − l1_ratio)/2·b²) to the mean loss. The intercept is
free. With `standardize`, b is the coefficient of the column divided by its standard deviation.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from phifit.errors import OptionError

Strength: TypeAlias = float | Literal["auto"]
#: Pairs of a term's or coefficient's name and what its penalty is multiplied by. A mapping is taken too.
Factors: TypeAlias = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Ridge:
    """strength/2 · Σb²: shrinks every coefficient, and shares an effect among collinear columns.

    `strength` is a number, or "auto" to cross-validate it. `factors` multiplies the penalty of the
    terms or coefficients that it names; 0 leaves one unpenalised.

    Examples:
        >>> Ridge(0.1, factors={"dose": 0})
        Ridge(strength=0.1, standardize=True, factors=(('dose', 0.0),))
    """

    strength: Strength = "auto"
    _: KW_ONLY
    standardize: bool = True
    factors: Factors = ()
    name, title, l1_ratio = "ridge", "Ridge", 0.0

    def __post_init__(self) -> None:
        _normalise(self)


@dataclass(frozen=True)
class Lasso:
    """strength · Σ|b|: sets the coefficients that matter least to exactly 0. Options are as for `Ridge`.

    Examples:
        >>> Lasso().strength
        'auto'
    """

    strength: Strength = "auto"
    _: KW_ONLY
    standardize: bool = True
    factors: Factors = ()
    name, title, l1_ratio = "lasso", "Lasso", 1.0

    def __post_init__(self) -> None:
        _normalise(self)


@dataclass(frozen=True)
class ElasticNet:
    """strength · (l1_ratio·Σ|b| + (1 − l1_ratio)/2·Σb²): zeros, but correlated columns enter together.

    Examples:
        >>> ElasticNet(0.1, 0.9).l1_ratio
        0.9
    """

    strength: Strength = "auto"
    l1_ratio: float = 0.5
    _: KW_ONLY
    standardize: bool = True
    factors: Factors = ()
    name, title = "elastic_net", "Elastic net"

    def __post_init__(self) -> None:
        if not (_is_amount(self.l1_ratio) and self.l1_ratio <= 1):
            raise OptionError(
                "bad_option", f"l1_ratio is {self.l1_ratio!r}. Give a number from 0 (ridge) to 1 (lasso)."
            )
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))
        _normalise(self)


Penalty: TypeAlias = Ridge | Lasso | ElasticNet
PENALTIES: dict[str, type[Penalty]] = {kind.name: kind for kind in (Ridge, Lasso, ElasticNet)}


def _normalise(penalty: Penalty) -> None:
    strength = penalty.strength
    if _is_amount(strength):
        object.__setattr__(penalty, "strength", float(strength))
    elif not (isinstance(strength, str) and strength == "auto"):
        raise OptionError(
            "bad_option", f'The strength is {strength!r}. Give a finite number from 0 up, or "auto".'
        )
    if not isinstance(penalty.standardize, bool | np.bool_):
        raise OptionError("bad_option", f"standardize is {penalty.standardize!r}. Give True or False.")
    object.__setattr__(penalty, "standardize", bool(penalty.standardize))
    object.__setattr__(penalty, "factors", _pairs(penalty.factors))


def _pairs(factors: Any) -> Factors:
    pairs = list(factors.items()) if isinstance(factors, Mapping) else factors
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs
    ):
        raise OptionError(
            "bad_option", f'factors is {factors!r}. Give a number by name, such as {{"dose": 0}}.'
        )
    for name, factor in pairs:
        if not _is_amount(factor):
            raise OptionError(
                "bad_option", f'The factor of "{name}" is {factor!r}. Give a finite number from 0 up.'
            )
    return tuple((name, float(factor)) for name, factor in pairs)


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < float("inf")
