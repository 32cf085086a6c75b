"""Every loss, and the words and saved records that name one."""

import re
from collections.abc import Callable, Mapping

from phifit.errors import OptionError, suggestion
from phifit.losses.expectile import Expectile
from phifit.losses.huber import Huber
from phifit.losses.lp import Lp
from phifit.losses.minimax import Linf
from phifit.losses.mm import MM
from phifit.losses.quantile import L1, Quantile
from phifit.losses.squared import L2
from phifit.objective.problem import Loss

LOSSES: tuple[type[Loss], ...] = (L2, L1, Quantile, Linf, Huber, MM, Lp, Expectile)
EXAMPLES = tuple(loss.example for loss in LOSSES)

_BY_WORD = {loss.kind: loss() for loss in LOSSES if not loss.prefix}
_BY_PREFIX: dict[str, Callable[..., Loss]] = {loss.prefix: loss for loss in LOSSES if loss.prefix}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e-?\d+)?")


def as_loss(loss: str | Loss) -> Loss:
    """The loss that a word names, or the loss itself."""
    if not isinstance(loss, str):
        if Loss not in type(loss).__mro__:
            raise OptionError(
                "not_a_loss",
                f'{loss!r} is not a loss. Give a word such as "l1", or an object such as Huber().',
            )
        return loss
    word = loss.strip().lower()
    if word in _BY_WORD:
        return _BY_WORD[word]
    if word[:1] in _BY_PREFIX and _NUMBER.fullmatch(word[1:]):
        return _BY_PREFIX[word[0]](float(word[1:]))
    raise OptionError("unknown_loss", f'There is no loss "{loss}". {suggestion(loss, EXAMPLES, "losses")}')


def loaded_loss(record: Mapping[str, object]) -> Loss:
    """The inverse of `Loss.saved`. An unknown loss or setting is refused."""
    settings, kinds = dict(record), {loss.kind: loss for loss in LOSSES}
    try:
        return kinds[str(settings.pop("name"))](**settings)
    except (KeyError, TypeError):
        raise OptionError("unknown_loss", f"There is no loss {dict(record)}.") from None
