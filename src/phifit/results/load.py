"""Loading a model file, which runs no code and needs no data."""

import os
from pathlib import Path
from typing import Any

import msgspec

from phifit.errors import ModelFileError, PhifitError
from phifit.results.base import Result
from phifit.results.comparison import Comparison
from phifit.results.fit import Fit
from phifit.results.fit.listed import loaded_fit
from phifit.results.groups import Groups
from phifit.results.kernel import KernelFit
from phifit.results.quantiles import Quantiles
from phifit.results.rolling import Rolling
from phifit.results.saving.migration import from_version_1
from phifit.results.saving.schema import FORMAT, VERSION, Record, require
from phifit.version import __version__

#: Every kind of result, by its name in the file.
RESULTS: dict[str, type[Result]] = {
    one.kind: one for one in (Fit, KernelFit, Quantiles, Groups, Rolling, Comparison)
}
_OPENING = f'{{"format":"{FORMAT}"'.encode()
_REMEDY = "Restore it from a copy, or fit and save it again."


class _Header(msgspec.Struct):
    """What is read first, and means the same in every version."""

    format: Any = None
    version: Any = None


class _File(Record, frozen=True):
    format: str
    version: int
    written_by: str
    result: dict[str, Any]


def load(path: str | os.PathLike[str]) -> Any:
    """The result that `save` wrote to `path`: it predicts as before, but has no training rows.

    Examples:
        >>> import pathlib, tempfile, phifit
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     phifit.fit("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).save(pathlib.Path(folder, "line.json"))
        ...     phifit.load(pathlib.Path(folder, "line.json")).predict({"x": [10]})
        array([21.])
    """
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise ModelFileError(
            "unreadable_file", f'Cannot read "{path}": {error.strerror}. Check the path of the model.'
        ) from None
    version = _version(text, path)
    try:
        record = msgspec.json.decode(text, type=_File).result
        require((kind := str(record.pop("kind", None))) in RESULTS, f"there is no kind of result {kind}")
        read = loaded_fit if kind == Fit.kind else RESULTS[kind].from_record
        return read(from_version_1(kind, record) if version == 1 else record)
    except (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, PhifitError) as error:
        raise ModelFileError("damaged", f'"{path}" is damaged: {str(error).rstrip(".")}. {_REMEDY}') from None


def _version(text: bytes, path: str | os.PathLike[str]) -> int:
    foreign = ModelFileError(
        "not_a_model", f'"{path}" is not a phifit model. Give a file that save() or --save wrote.'
    )
    try:
        header = msgspec.json.decode(text, type=_Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if FORMAT.encode() not in text and not _OPENING.startswith(b"".join(text.split())):
            raise foreign from None
        raise ModelFileError("damaged", f'"{path}" is cut short or damaged ({error}). {_REMEDY}') from None
    if header.format != FORMAT or not isinstance(header.version, int) or header.version < 1:
        raise foreign
    if header.version > VERSION:
        raise ModelFileError(
            "newer_version",
            f'"{path}" is in version {header.version} of the model format, and phifit {__version__} reads up '
            f"to version {VERSION}. Upgrade phifit.",
        )
    return header.version
