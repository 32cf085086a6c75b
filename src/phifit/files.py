"""Writing a file so that it is either complete or untouched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from phifit.errors import PhifitError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` if the block ends without an error.

    It has the same suffix as `path`, for writers that choose a format by it. A device or a pipe cannot
    be replaced, and is written directly.
    """
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".phifit-{os.urandom(6).hex()}{target.suffix}")
        try:
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PhifitError(
            "cannot_write",
            f'Cannot write "{path}": {error.strerror or error}. Check that its folder exists, may be '
            "written to and has room.",
        ) from None
