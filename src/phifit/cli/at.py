"""`--at`: values of a model's inputs, as they are typed in a shell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from phifit.cli.options import number_or_word
from phifit.errors import OptionError

if TYPE_CHECKING:
    from phifit.design.base import Design


def read_at(texts: Sequence[str], design: "Design", unnamed: str | None = None) -> dict[str, list[Any]]:
    """The values of each `NAME=VALUE,VALUE`. Those without a name are of the input `unnamed`."""
    from phifit.data.names import folded

    known = {folded(name): name for name in (*design.response_types, *design.types)}
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, sign, values = text.partition("=")
        name, values = (name.strip(), values.strip()) if sign else (unnamed or "", text)
        name = name if name in design.types else known.get(folded(name), name)
        levels = design.levels.get(name)
        words = [values] if values in (levels or ()) else [word.strip() for word in values.split(",")]
        if not name or not all(words):
            advice = "Give a column and its value, as in --at plate=A."
            raise OptionError("bad_option", f'--at is "{text}". {advice}')
        found.setdefault(name, []).extend(words if levels else map(number_or_word, words))
    return found
