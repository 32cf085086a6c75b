"""Python warnings that point at the caller's own line."""

import warnings
from contextlib import AbstractContextManager
from pathlib import Path

from phifit.errors import PhifitWarning

_PACKAGE = str(Path(__file__).parent)


def warn(note: str) -> None:
    """Give `note` as a `PhifitWarning`."""
    from inspect import currentframe

    frame, level = currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(note, PhifitWarning, stacklevel=level)


def unwarned() -> AbstractContextManager[None]:
    """The context for fits whose warnings are summed up, or have been given already."""
    return warnings.catch_warnings(action="ignore", category=PhifitWarning)
