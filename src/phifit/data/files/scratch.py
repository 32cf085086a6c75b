"""Temporary storage on disk."""

import io
import os
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any

from phifit.errors import DataError

#: The most that is written only to save time. A larger copy would seldom stay in the system's cache.
SPARE_BYTES = 8 << 30


def can_spare(size: int) -> bool:
    """Whether a copy that is not needed may take `size` bytes, which leaves half of the free space."""
    try:
        return size <= min(SPARE_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
    except OSError:
        return False


class Scratch:
    """A file that threads append to and read from. It has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        except OSError as error:
            raise _no_room(error) from None
        self._size, self._lock = 0, threading.Lock()
        self.close = weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        """Append a contiguous buffer, and return where it starts."""
        rest = memoryview(data).cast("B")
        with self._lock:
            start, self._size = self._size, self._size + len(rest)
            try:
                self._file.seek(start)
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise _no_room(error) from None
        return start

    def read_into(self, buffer: Any, start: int) -> int:
        """Fill `buffer` from `start` on, and return the number of bytes read."""
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], start)
        with self._lock:
            self._file.seek(start)
            return self._file.readinto(buffer)

    def reader(self) -> IO[bytes]:
        """A stream of the content with a position of its own."""
        return io.BufferedReader(_Reader(self))


class _Reader(io.RawIOBase):
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._position = scratch, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._scratch.read_into(buffer, self._position)
        self._position += count
        return count


def _no_room(error: OSError) -> DataError:
    return DataError(
        "no_room",
        f"A temporary copy of the data cannot be written in {tempfile.tempdir or 'the temporary folder'}: "
        f"{error.strerror}. Free some space, set TMPDIR to a folder on a larger disk, or convert the data to "
        "Parquet, which needs no copy.",
    )
