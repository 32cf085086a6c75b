"""The losses, as frozen records, and the words that name them."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Literal, Protocol

from phifit.errors import OptionError, suggestion


class Loss(Protocol):
    @property
    def name(self) -> str:
        """The word for this loss in `loss=`, on the command line and in JSON."""

    @property
    def family(self) -> str:
        """Which solvers and standard errors apply: "l2", "quantile", "linf", "huber" or "mm"."""

    @property
    def title(self) -> str:
        """What a summary calls the fit."""


@dataclass(frozen=True)
class L2:
    """Least squares: Σ w·r²."""

    name = family = "l2"
    title = "Least squares"


@dataclass(frozen=True)
class L1:
    """Least absolute deviations: Σ w·|r|, which is `multiplier` times the median's check loss."""

    name, family, title = "l1", "quantile", "Least absolute deviations (L1)"
    tau, multiplier = 0.5, 2.0


@dataclass(frozen=True)
class Quantile:
    """The check loss Σ w·r·(τ − [r < 0]), whose optimum has a share `tau` of the rows below it.

    Examples:
        >>> Quantile(0.9).name
        'q0.9'
    """

    tau: float
    family, multiplier = "quantile", 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.tau, Real) and 0 < self.tau < 1):
            raise OptionError(
                f"The quantile {self.tau!r} is not strictly between 0 and 1. "
                "For the 90th percentile, write 0.9."
            )
        object.__setattr__(self, "tau", float(self.tau))

    @property
    def name(self) -> str:
        return f"q{self.tau}"

    @property
    def title(self) -> str:
        return f"Quantile regression at {self.tau}"


@dataclass(frozen=True)
class Linf:
    """The largest absolute residual."""

    name = family = "linf"
    title = "Minimax (L∞)"


@dataclass(frozen=True)
class Huber:
    """Σ ρ(r / scale), with ρ(u) = u²/2 up to `k` and linear beyond.

    `scale` is "joint" (Huber's proposal 2), "mad" (median |r| / 0.6745) or a number in y's units.

    Examples:
        >>> Huber(k=2.0, scale="mad").name
        'huber'
    """

    k: float = 1.345
    scale: Literal["joint", "mad"] | float = "joint"
    name = family = "huber"
    title = "Huber regression"

    def __post_init__(self) -> None:
        if not _positive(self.k):
            raise OptionError(f"Huber's k is {self.k!r}. Give a positive number; 1.345 is usual.")
        if self.scale not in ("joint", "mad") and not _positive(self.scale):
            raise OptionError(f'Huber\'s scale is {self.scale!r}. Give "joint", "mad" or a positive number.')


@dataclass(frozen=True)
class MM:
    """The bisquare MM-estimator: 50% breakdown, and `efficiency` relative to least squares on normal errors.

    Examples:
        >>> MM(efficiency=0.85).name
        'mm'
    """

    efficiency: float = 0.95
    name = family = "mm"
    title = "MM regression"

    def __post_init__(self) -> None:
        if not (isinstance(self.efficiency, Real) and 0.5 <= self.efficiency < 1):
            raise OptionError(f"MM's efficiency is {self.efficiency!r}. Give a number from 0.5 to below 1.")


def _positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < float("inf")


LOSSES: dict[str, Loss] = {loss.name: loss for loss in (L2(), L1(), Linf(), Huber(), MM())}


def as_loss(loss: str | Loss) -> Loss:
    """The loss that a word names, or the loss itself."""
    if not isinstance(loss, str):
        if isinstance(loss, type) or not hasattr(loss, "family"):
            raise OptionError(
                f'{loss!r} is not a loss. Give a word such as "l1", or an object such as Huber().'
            )
        return loss
    word = loss.strip().lower()
    if word in LOSSES:
        return LOSSES[word]
    if re.fullmatch(r"q[-+]?(\d+\.?\d*|\.\d+)(e-?\d+)?", word):
        return Quantile(float(word[1:]))
    raise OptionError(f'There is no loss "{loss}". {suggestion(loss, [*LOSSES, "q0.9"], "losses")}')
