"""Saving a result as JSON, and loading it. Loading runs no code and needs no data."""

import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from phifit import __version__
from phifit.errors import ModelFileError, OptionError, PhifitError
from phifit.files import replacing
from phifit.results.saving.migration import from_version_1
from phifit.results.saving.results import LOADERS, SAVERS
from phifit.results.saving.schema import FORMAT, VERSION, File, Header

_REMEDY = "Restore it from a copy, or fit and save it again."


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write `result` to `path`, which is left as it was if that fails."""
    if (saver := SAVERS.get(getattr(result, "kind", ""))) is None:
        raise OptionError(f"A {type(result).__name__} cannot be saved. Save the fits that it holds.")
    text = msgspec.json.encode(
        File(FORMAT, VERSION, f"phifit {__version__}", saver(result)), enc_hook=_builtin
    )
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(text, indent=1) + b"\n")


def _builtin(value: np.generic | str) -> object:
    """Text and numbers that the caller took from an array, such as a formula or a group's key."""
    return str(value) if isinstance(value, str) else value.item()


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
            f'Cannot read "{path}": {error.strerror}. Check the path of the model.'
        ) from None
    version = _version(text, path)
    try:
        text = from_version_1(text) if version == 1 else text
        record = msgspec.json.decode(text, type=File).result
        return LOADERS[type(record)](record)
    except (msgspec.DecodeError, UnicodeError, RecursionError, PhifitError) as error:
        raise ModelFileError(f'"{path}" is damaged: {str(error).rstrip(".")}. {_REMEDY}') from None


def _version(text: bytes, path: str | os.PathLike[str]) -> int:
    foreign = ModelFileError(f'"{path}" is not a phifit model. Give a file that save() or --save wrote.')
    try:
        header = msgspec.json.decode(text, type=Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if FORMAT.encode() not in text and "truncated" not in str(error):
            raise foreign from None
        raise ModelFileError(f'"{path}" is cut short or damaged ({error}). {_REMEDY}') from None
    if header.format != FORMAT or not isinstance(header.version, int) or header.version < 1:
        raise foreign
    if header.version > VERSION:
        raise ModelFileError(
            f'"{path}" is in version {header.version} of the model format, and phifit {__version__} reads up '
            f"to version {VERSION}. Upgrade phifit."
        )
    return header.version
