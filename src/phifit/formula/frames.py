"""Where to centre a variable that enters powers or products, and by how much to scale it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phifit.formula.state import State, learnt_from
from phifit.formula.survey import Moments
from phifit.formula.syntax import Node

#: Rows that a glimpse must have to stand in for a sweep.
_ENOUGH_ROWS = 8
#: Rounding errors that a glimpse must vary by. Less might hide rare values, and make a column look redundant.
_ENOUGH_VARIATION = 1e5
#: Centres are rounded to this part of the scale, so that they read well in an equation.
_CENTRE_STEP = 1 / 8
#: Scales within this factor of one cannot take a power out of range, and are not worth a multiplication.
_HARMLESS_SCALE = 256.0


class Frame(NamedTuple):
    """A variable is used as (x − centre) / scale. `spread` is the usual size of x − centre."""

    centre: float
    scale: float
    spread: float


def glimpsed_frames(variables: Sequence[Node], state: State) -> dict[Node, Frame]:
    """Frames from a few rows, for the variables that vary there. Only accuracy may depend on these.

    A streamed source shows only its first rows, which say little of a column that is sorted.
    """
    source = state.survey.source
    plain = [variable for variable in variables if not learnt_from(variable)]
    if not plain or not source.resident:
        return {}
    frames = {}
    for variable, values in zip(plain, state.survey.glimpse(plain), strict=True):
        if len(values) >= _ENOUGH_ROWS:
            median = float(np.sort(values)[len(values) // 2])
            spread = float((np.abs(values - median) / len(values)).sum())
            rounding = abs(median) * max(source.types[name].precision for name in variable.columns())
            if spread > _ENOUGH_VARIATION * rounding:
                frames[variable] = _rounded(median, spread)
    return frames


def learnt_frame(moments: Moments, penalised: bool) -> Frame:
    """A frame from all the rows. A penalty sees the basis, which is then centred on the exact mean."""
    spread = moments.root / math.sqrt(moments.mass)
    return Frame(moments.mean, 1.0, spread) if penalised or not spread else _rounded(moments.mean, spread)


def _rounded(centre: float, spread: float) -> Frame:
    scale = math.ldexp(1.0, min(max(math.frexp(spread)[1], -1000), 1000))
    if abs(centre) <= spread / 2:
        return Frame(0.0, 1.0 if 1 / _HARMLESS_SCALE <= scale <= _HARMLESS_SCALE else scale, spread)
    step = scale * _CENTRE_STEP
    return Frame(round(centre / step) * step, scale, spread)
