"""What the parts of the model file share. docs/model-file.md explains the format."""

from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from phifit.arrays import Floats
from phifit.errors import ModelFileError

FORMAT, VERSION = "phifit-model", 2

#: JSON has no word for these three.
Number: TypeAlias = float | Literal["nan", "inf", "-inf"]
Vector: TypeAlias = list[Number]
Matrix: TypeAlias = list[Vector]
Index: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Positive: TypeAlias = Annotated[float, Meta(ge=2.3e-308)]
Texts: TypeAlias = tuple[str, ...]


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What all records share."""


def require(condition: object, complaint: str) -> None:
    """Refuse a file whose parts do not fit together."""
    if not condition:
        raise ModelFileError("damaged", complaint)


def require_shape(array: Floats | None, what: str, *shape: int | None) -> None:
    """None in `shape` stands for any length."""
    if array is not None:
        fits = array.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        require(fits, f"{what} has the shape {array.shape}, which does not suit the model")


def listed(values: Any) -> Any:
    """A number or an array as JSON can hold it."""
    array = np.asarray(values, dtype=np.float64)
    if (odd := ~np.isfinite(array)).any():
        return np.where(odd, array.astype(str).astype(object), array.astype(object)).tolist()
    return array.tolist()


def array_of(values: Any, what: str, *shape: int | None) -> Floats:
    """Nested lists as an array of this shape, in which None stands for any length."""
    try:
        array = np.array(values, dtype=np.float64)
    except ValueError:
        raise ModelFileError("damaged", f"the rows of {what} differ in length") from None
    if values == [] and shape and not shape[0]:
        array = array.reshape([size or 0 for size in shape])
    require_shape(array, what, *shape)
    return array
