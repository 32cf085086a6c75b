"""Records to JSON and back. A record's fields are its saved form, and msgspec checks their annotations.

Renaming such a field therefore changes the format: raise `VERSION`, migrate, and keep a file as a test.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import partial, reduce
from inspect import Parameter, isfunction, signature
from operator import or_
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Struct

from phifit.arrays import Floats, Ints
from phifit.data.source import ColumnType
from phifit.data.weighting import WeightRule
from phifit.design.base import Design
from phifit.errors import ModelFileError
from phifit.expressions.weight_rule import rule_flaw
from phifit.files import replacing
from phifit.losses.registry import loaded_loss
from phifit.models.linear import LinearModel
from phifit.notes import Note, Option
from phifit.objective.penalties import PENALTIES, Penalty
from phifit.objective.problem import Loss
from phifit.results.saving import design
from phifit.results.saving.schema import FORMAT, VERSION, Index, Record, listed, require
from phifit.results.saving.schema import require_shape as require_shape
from phifit.rows.working_basis import WorkingBasis
from phifit.tuning.record import Selection
from phifit.version import __version__

T = TypeVar("T")


class _SavedOption(Record, frozen=True):
    option: str
    text: str
    value: str | bool | int | float | None = None


class _SavedNote(Record, frozen=True):
    code: str
    parts: tuple[str | _SavedOption, ...]
    fields: dict[str, Any] = msgspec.field(default_factory=dict)


def write(kind: str, result: object, path: str | PathLike[str]) -> None:
    """Save a result that has no rows. `path` is left as it was if that fails."""
    head = {"format": FORMAT, "version": VERSION, "written_by": f"phifit {__version__}"}
    text = msgspec.json.encode(head | {"result": {"kind": kind} | _saved_fields(result)}, enc_hook=_saved)
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(text, indent=1) + b"\n")


def _saved(value: object) -> object:
    """The value as JSON holds it, with words for the numbers that are not finite."""
    if isinstance(value, Note) and value.code:
        parts = (_SavedOption(x.name, str(x), x.value) if isinstance(x, Option) else x for x in value.parts)
        return _SavedNote(value.code, tuple(parts), {name: _saved(x) for name, x in value.fields.items()})
    if isinstance(value, np.ndarray | np.generic):
        return listed(value) if value.dtype.kind == "f" else value.tolist()
    if _is_record(type(value)):
        return _saved_fields(value)
    if isinstance(value, Mapping):
        return {str(name): _saved(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_saved, value))
    if isinstance(value, float):
        return listed(value)
    return value if isinstance(value, int | Struct | None) else str(value)


def _saved_fields(record: object) -> dict[str, object]:
    """All but those at their defaults."""
    found = {}
    for name, field in _fields(type(record)).items():
        value, own = getattr(record, name), _OWN_FORMS.get(_without_none(field.annotation))
        if (value := own[0](value) if own and value is not None else _saved(value)) != field.default:
            found[name] = value
    return found


def restored(kind: type[T], record: object, **readers: Any) -> T:
    """The dataclass or named tuple that was saved. `readers` gives a field another type, or a function."""
    fields, values = _fields(kind), _converted(record, dict[str, Any])
    require(not (unknown := values.keys() - fields.keys()), f"{', '.join(unknown)} is unknown")
    found = {}
    for name, field in fields.items():
        if name not in values:
            require(field.default is not Parameter.empty, f"{name} is missing")
            continue
        try:
            found[name] = _read(readers.get(name, field.annotation), values[name])
        except msgspec.ValidationError as error:
            raise ModelFileError("damaged", f"in {name}: {error}") from None
    return kind(**found)


def _read(kind: Any, value: object) -> object:
    bare = _without_none(kind)
    if value is None and bare is not kind:
        return None
    if isfunction(kind):
        return kind(value)
    if bare in _OWN_FORMS:
        return _OWN_FORMS[bare][1](value)
    # Only the lax mode reads "nan" and "inf".
    return restored(bare, value) if _is_record(bare) else _converted(value, kind, strict=False)


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or "_fields" in vars(kind))


def _fields(kind: type) -> dict[str, Parameter]:
    return {name: field for name, field in signature(kind).parameters.items() if name != "training"}


def _without_none(kind: Any) -> Any:
    if get_origin(kind) not in (Union, UnionType) or NoneType not in get_args(kind):
        return kind
    return reduce(or_, [one for one in get_args(kind) if one is not NoneType])


def _custom(kind: Any, value: Any) -> Note | Floats:
    """The two types that msgspec does not know. It reports a hook's TypeError and ValueError as its own."""
    if kind is not Note:
        return np.array(value, float)
    if isinstance(saved := msgspec.convert(value, str | _SavedNote), str):
        return Note("", saved)
    parts = (x if isinstance(x, str) else Option(x.option, x.value, x.text) for x in saved.parts)
    return Note(saved.code, *parts, **saved.fields)


_converted = partial(msgspec.convert, dec_hook=_custom)


def numbers(value: object) -> float | Floats | None:
    """A number, or one for each response."""
    found = _converted(value, float | list[float] | None, strict=False)
    return np.array(found) if isinstance(found, list) else found


def positions(value: object) -> Ints:
    return np.array(_converted(value, list[Index]), np.int64)


def each(read: Callable[[object], T]) -> Callable[[object], tuple[T, ...]]:
    """A reader of a list that is not empty."""
    return lambda value: tuple(map(read, _converted(value, Annotated[list, Meta(min_length=1)])))


def by_name(read: Callable[[object], T]) -> Callable[[object], dict[str, T]]:
    """A reader of a dict that is not empty."""
    return lambda value: {
        k: read(x) for k, x in _converted(value, Annotated[dict, Meta(min_length=1)]).items()
    }


def require_same_inputs(designs: Iterable[Design]) -> None:
    """New rows are opened once for all the fits of a result."""
    readings = {(type(one), frozenset((k, x.kind) for k, x in one.types.items())) for one in designs}
    require(len(readings) == 1, "the fits differ in their inputs")


def _loaded_penalty(record: object) -> Penalty:
    settings = dict(_converted(record, dict[str, Any]))
    require((name := str(settings.pop("name", None))) in PENALTIES, f"there is no penalty {name}")
    return restored(PENALTIES[name], settings)


def _loaded_selection(record: object) -> Selection:
    selection = restored(Selection, record)
    require(selection.curves, "nothing was selected")
    for curve in selection.curves:
        size = len(curve.values)
        require(0 < size == len(curve.scores) and len(curve.errors) in (0, size), "a curve's lists differ")
    return selection


def _loaded_rule(record: object) -> WeightRule:
    rule = restored(WeightRule, record, columns=by_name(partial(restored, ColumnType)))
    require(not (flaw := rule_flaw(rule)), flaw)
    return rule


def _checked(load: Callable[[Any], T]) -> Callable[[object], T]:
    return lambda record: load(_converted(record, signature(load).parameters["record"].annotation))


#: How to save and load what is not saved field by field, by its annotation.
_OWN_FORMS: dict[object, tuple[Callable[[Any], object], Callable[[object], object]]] = {
    LinearModel: (design.saved_model, _checked(design.loaded_model)),
    WorkingBasis: (design.saved_basis, _checked(design.loaded_basis)),
    Design: (design.saved_design, _checked(design.loaded_design)),
    Loss: (lambda loss: loss.saved(), lambda x: loaded_loss(_converted(x, dict[str, str | float]))),
    WeightRule: (_saved_fields, _loaded_rule),
    Selection: (_saved_fields, _loaded_selection),
    float: (listed, lambda x: _converted(x, float, strict=False)),
    Penalty: (lambda penalty: {"name": penalty.name} | _saved_fields(penalty), _loaded_penalty),
}
