"""Tail probabilities and quantiles, from `scipy.special`, which loads far faster than `scipy.stats`."""

from numbers import Real
from typing import Any

import numpy as np
import scipy  # which loads each of its modules on first use

from phifit.errors import OptionError

#: Degrees of freedom at which Student's t is the normal distribution to the last digit.
_NORMAL_DF = 1e18


def t_multiplier(level: float, df: Any) -> Any:
    """The half-width, in standard errors, of a two-sided interval."""
    check_level(level)
    return -scipy.special.stdtrit(np.minimum(df, _NORMAL_DF), (1 - float(level)) / 2)


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise OptionError(
            "bad_level", f"level is {level!r}, which is not strictly between 0 and 1. For 95%, write 0.95."
        )


def t_tail(statistic: Any, df: Any) -> Any:
    """The two-sided p-value."""
    return 2 * scipy.special.stdtr(np.minimum(df, _NORMAL_DF), -np.abs(statistic))


def f_tail(statistic: float, df1: float, df2: float) -> float:
    return (
        chi2_tail(statistic * df1, df1) if df2 == np.inf else float(scipy.special.fdtrc(df1, df2, statistic))
    )


def chi2_tail(statistic: float, df: float) -> float:
    return float(scipy.special.chdtrc(df, statistic))
