"""What `unseen=` and `back=` do to the results for new rows."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from phifit.arrays import Floats, Ints
from phifit.data.expected import select_as
from phifit.data.names import folded
from phifit.data.open import is_table, open_table
from phifit.data.source import Chunk, MappedSource, Source
from phifit.design.base import Design
from phifit.errors import DataError, OptionError, bad_option, quoted
from phifit.notes import Note, Option
from phifit.warning import warn

if TYPE_CHECKING:
    from phifit.expressions.undo import Undo

_ALL = slice(None)


def opened(design: Design, new: Any, unseen: str) -> Any:
    """`new` as the model is to read it: with "nan", a level that the fit never saw is a missing value."""
    if not isinstance(unseen, str) or unseen not in ("error", "nan"):
        raise bad_option("unseen", unseen, '"error" or "nan"')
    return new if unseen == "error" else MappedSource(design.open(new), _lenient)


def _lenient(chunk: Chunk) -> Chunk:
    return chunk._replace(lenient=True)


def undoing(design: Design, back: bool | str) -> "Undo | None":
    """What undoes the left side, if that is asked for and there is anything to undo."""
    if not isinstance(back, bool | np.bool_ | str):
        raise bad_option("back", back, "True, False or a column's name")
    if not back:
        return None
    from phifit.expressions.syntax import Node
    from phifit.expressions.undo import Undo

    left = design.outcome or Node("column", design.response_name)
    if (column := back if isinstance(back, str) else None) not in (None, *left.columns()):
        fact = f" names no column of the left side, which reads {quoted(left.columns())}."
        raise OptionError("bad_option", Option("back", back), fact)
    if (undo := Undo.of(left, design.inputs, column)) is None:
        fact = (
            f" cannot undo {left}, which has no inverse that phifit knows. Leave it out for values of that."
        )
        raise OptionError("no_inverse", Option("back", True), fact)
    for part in undo.squared:
        warn(Note("positive_root", f"{left} hides the sign of {part}, which is taken to be positive."))
    return None if left.kind == "column" else undo


def undone(
    design: Design,
    back: bool | str,
    new: Any,
    values: Floats,
    limits: bool = False,
    rows: Ints | slice = _ALL,
) -> Floats:
    """`values`, for these `rows` of `new`, in the response's units. `limits`: fit, lower and upper."""
    if (undo := undoing(design, back)) is None:
        return values
    others = {name: column[rows] for name, column in _others(design, undo, new).items()}
    found = (undo.ends(values.T, others) if limits else undo.values(values.T, others)).T
    lost = np.isnan(found) & ~np.isnan(values)
    lost = (lost[:, 0] if limits else lost).T & ~np.any([np.isnan(x) for x in others.values()], axis=0)
    if lost.any():
        text = f"Some predictions are values that {undo.left} never takes, so {undo.column} is NaN there."
        warn(Note("impossible_prediction", text))
    return found


def _others(design: Design, undo: "Undo", new: Any) -> dict[str, Floats]:
    """The further columns that the left side reads."""
    if not (types := {name: design.response_types[name] for name in undo.others}):
        return {}
    if types.keys() <= design.types.keys():
        source = design.open(new)
    else:
        names = new.types if isinstance(new, Source) else open_table(new).names if is_table(new) else ()
        if lacking := [name for name in types if folded(name) not in map(folded, names)]:
            raise DataError(
                "missing_column",
                f"To get {undo.column} from {undo.left}, the new rows need {quoted(lacking)}. Add that; or "
                "to solve for it instead, use ",
                Option("back", lacking[0]),
                ".",
            )
        source = new if isinstance(new, Source) else select_as({**design.types, **types}, open_table(new))
    parts = source.sweep(partial(_columns, tuple(types)))
    return dict(zip(types, np.concatenate(parts, axis=1), strict=True))


def _columns(names: tuple[str, ...], chunk: Chunk) -> list[Floats]:
    return [np.array([chunk.columns[name] for name in names])]
