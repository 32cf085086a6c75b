"""Where a file's bytes come from: paths, globs, folders and pipes, compressed or not."""

import glob
import importlib
import io
import os
import shutil
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from phifit.data.files.folders import (
    FolderValue,
    folder_values,
    matching_files,
    named_folders,
    parquet_files,
    refuse_versioned,
)
from phifit.data.files.scratch import Scratch
from phifit.errors import DataError, suggestion

Format = Literal["text", "sheet", "parquet", "arrow", "arrow stream"]

_FORMATS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "sheet",
    b"\xd0\xcf\x11\xe0": "sheet",
}
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "lzma"} | {
    b"BZh%d" % level: "bz2" for level in range(1, 10)
}
#: How much larger a table of numbers is taken to be once decompressed.
_COMPRESSION_RATIO = 4


class Origin:
    """A file that can be read any number of times. A pipe is first copied to a temporary file.

    `folders` are the columns that folders like `year=2020` give it. `outer_folders` names those of them
    that the user spelt out on the way to the data.
    """

    def __init__(
        self,
        name: str,
        content: Scratch | bytes | None = None,
        folders: Mapping[str, FolderValue] | None = None,
        outer_folders: Collection[str] = (),
    ) -> None:
        self.name, self._content = name, content
        self.folders, self.outer_folders = folders or {}, outer_folders
        self._path = os.path.abspath(name)
        self._state = self._stat()

    @property
    def path(self) -> str | None:
        """Where another library finds the same bytes, if anywhere."""
        return self._path if self._content is None and self._compressor is None else None

    @property
    def size(self) -> int:
        """About how many bytes `open` gives."""
        stored = self._state[0] if self._content is None else len(self._content)
        return stored * (_COMPRESSION_RATIO if self._compressor else 1)

    @cached_property
    def format(self) -> Format:
        """What the first bytes say that the file is, whatever its name."""
        start = self.read(8)
        return next((name for magic, name in _FORMATS.items() if start.startswith(magic)), "text")

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The decompressed bytes."""
        with self._open_stored() as stream:
            if self._compressor is None:
                yield stream
                return
            from lzma import LZMAError

            try:
                yield importlib.import_module(self._compressor).open(stream)
            except (EOFError, OSError, zlib.error, LZMAError) as error:
                raise self.damaged(error) from None

    def damaged(self, cause: object) -> DataError:
        """The error for a file that its own format's reader gave up on."""
        reason = str(cause).strip().partition("\n")[0].rstrip(".")
        return DataError(
            "damaged_file", f"{self.name} is truncated or damaged: {reason}. Copy or export it again."
        )

    def check_unchanged(self) -> None:
        try:
            unchanged = self._stat() == self._state
        except DataError:
            unchanged = False
        if not unchanged:
            raise DataError(
                "file_changed",
                f"{self.name} has changed since it was opened. Fit again, or fit a copy of it.",
            )

    @cached_property
    def _compressor(self) -> str | None:
        with self._open_stored() as stream:
            start = stream.read(8)
        return next((name for magic, name in _COMPRESSORS.items() if start.startswith(magic)), None)

    def _open_stored(self) -> IO[bytes]:
        if self._content is not None:
            return io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content.reader()
        with _reading(self.name):
            return open(self._path, "rb")

    def _stat(self) -> tuple[int, ...]:
        if self._content is not None:
            return ()
        with _reading(self.name):
            status = os.stat(self._path)
        return status.st_size, status.st_mtime_ns, status.st_ino


def find_origins(path: str | os.PathLike[str]) -> list[Origin]:
    """The files that `path` stands for, in natural order of name."""
    name = os.path.expanduser(os.fspath(path))
    if name == "-":
        return [_copied("standard input", sys.stdin.buffer)]
    if os.path.isfile(name):
        return _origins([name], len(Path(name).parts))
    if os.path.isdir(name):
        files, depth = parquet_files(name)
        files = [file for file in files if Path(file).suffix or Origin(file).format == "parquet"]
        if not files:
            pattern = os.path.join(name, "*.csv")
            raise DataError(
                "no_file",
                f'The folder "{name}" holds no Parquet files. Name a file, or a pattern like "{pattern}".',
            )
    elif os.path.exists(name):
        with _reading(name), open(name, "rb") as pipe:
            return [_copied(name, pipe)]
    else:
        files, depth = matching_files(name)
        if not files:
            raise DataError("no_file", f'No file "{name}". {_hint(name)}')
    origins = _origins(files, depth)
    if origins[0].format == "parquet":
        refuse_versioned(files)
    return origins


def _origins(files: list[str], depth: int) -> list[Origin]:
    """The first `depth` folders lead to the data."""
    parts = Path(files[0]).parent.parts
    outer = named_folders(parts[:depth]).keys() - named_folders(parts[depth:]).keys()
    return [
        Origin(file, None, folders, outer) for file, folders in zip(files, folder_values(files), strict=True)
    ]


def _hint(name: str) -> str:
    if "://" in name:
        return "Only local files are read: download it first."
    folder, base = os.path.split(name)
    hint = suggestion(base, glob.glob("*", root_dir=folder or None), "files")
    return hint if hint.startswith("Did") else f"Check the path; the working folder is {os.getcwd()}."


def _copied(name: str, pipe: IO[bytes]) -> Origin:
    start = pipe.read(1 << 24)
    if len(start) < 1 << 24:
        return Origin(name, start)
    scratch = Scratch()
    scratch.write(start)
    shutil.copyfileobj(pipe, scratch, 1 << 20)
    return Origin(name, scratch)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            "unreadable_file", f"{name} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None
