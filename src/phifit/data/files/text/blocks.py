"""A text file as blocks of whole lines, in UTF-8 with one kind of line end."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator
from typing import IO, NamedTuple

import chardet
import numpy as np

from phifit.data.files.options import both_ways
from phifit.data.files.origin import Origin
from phifit.errors import DataError

#: Smaller blocks pay for starting Polars' reader; larger ones leave the cache.
BLOCK_BYTES = 1 << 23
#: The first block is small, since it is also read for a preview.
FIRST_BYTES = 1 << 20
#: The end of a file, where totals and footnotes are, is a block of its own of about this size.
TAIL_BYTES = 1 << 13
#: A quote that is still open after this many lines is an inch mark, and does not hold up the cut.
_LINES_IN_A_CELL = 1000
#: A table has too few letters to tell one code page from another, so only the commonest is a candidate.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ENCODING_BYTES = 1 << 21
_LONE_RETURN = re.compile(rb"\r[^\n]")


class TextBlock(NamedTuple):
    """`size` lines, each ended by a line feed, of which the first is line `line` of the file."""

    data: bytes
    line: int
    size: int
    last: bool = False
    #: Whether the file itself stops without ending the line.
    unfinished: bool = False


class Lines:
    """The lines of a file."""

    def __init__(self, origin: Origin, encoding: str | None) -> None:
        self.origin = origin
        head = origin.read(_ENCODING_BYTES + 1)
        encoding = (
            encoding
            or chardet.detect(
                head, max_bytes=_ENCODING_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None
            )["encoding"]
        )
        if encoding is None:
            raise self.undecodable("is not text in UTF-8, UTF-16 or Windows-1252")
        self.encoding = codecs.lookup(encoding).name.replace("ascii", "utf-8")
        self._as_is = self.encoding.startswith("utf-8") and not _LONE_RETURN.search(head, 0, TAIL_BYTES)

    def undecodable(self, what: str) -> DataError:
        """The error for bytes that are not text in the encoding tried."""
        return DataError(
            f"{self.origin.name} {what}. Save it as UTF-8, or name its encoding, as in "
            f"{both_ways('encoding', 'cp1252')}."
        )

    def text(self, block: TextBlock) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            line = block.line + block.data.count(b"\n", 0, error.start)
            raise self.undecodable(f"is not UTF-8 on line {line}") from None

    def head(self, size: int, count: int) -> TextBlock:
        """About the first `size` bytes, but `count` lines at least."""
        with self.origin.open() as raw:
            stream = self._stream(raw)
            data = b"".join([stream.readline() for _ in range(count)])
            data = _completed(stream, data + stream.read(max(size - len(data), 0)) + stream.readline())
            return _block(data, 1, last=not stream.read(1))

    def blocks(self, start: int) -> Generator[TextBlock, None, None]:
        """The blocks from line `start` on. There is at least one."""
        # Having freed one large allocation, glibc keeps the blocks' memory instead of returning it to the
        # system each time. Faulting it in again and again costs a quarter as much as the parsing.
        np.empty(30 << 20, np.uint8)
        line, skip = 1, start - 1
        with self.origin.open() as raw:
            for data, last in _stretches(self._stream(raw)):
                block = _block(data, line, last)
                line += block.size
                if skipped := min(skip, block.size):
                    skip -= skipped
                    rest = block.data.split(b"\n", skipped)[-1]
                    block = block._replace(data=rest, line=block.line + skipped, size=block.size - skipped)
                yield block

    def _stream(self, raw: IO[bytes]) -> "IO[bytes] | _Recoded":
        return raw if self._as_is else _Recoded(self, raw)


class _Recoded:
    """A stream in another encoding, or with the line ends of old Macs, as one in UTF-8."""

    def __init__(self, lines: Lines, raw: IO[bytes]) -> None:
        self._lines, self._text = lines, io.TextIOWrapper(raw, lines.encoding)

    def read(self, size: int) -> bytes:
        return self._recode(self._text.read, size)

    def readline(self) -> bytes:
        return self._recode(self._text.readline, -1)

    def _recode(self, read: Callable[[int], str], size: int) -> bytes:
        try:
            return read(size).encode()
        except UnicodeError as error:
            raise self._lines.undecodable(
                f"is truncated, or is not {self._lines.encoding} ({error})"
            ) from None


def _stretches(stream: IO[bytes] | _Recoded) -> Iterator[tuple[bytes, bool]]:
    """Whole records, and whether they are the last. Reading a tail ahead keeps a footer in one piece."""
    data, size = b"", min(FIRST_BYTES, BLOCK_BYTES)
    while True:
        data = _completed(stream, b"".join([data, stream.read(size), stream.readline()]))
        ahead = stream.read(TAIL_BYTES)
        if len(ahead) < TAIL_BYTES:
            break
        yield data, False
        data, size = ahead, BLOCK_BYTES
    data += ahead
    cut = data.rfind(b"\n", 0, max(len(data) - TAIL_BYTES, 0)) + 1
    for _ in range(_LINES_IN_A_CELL):
        if not cut or not _quote_open(data[cut:]):
            break
        cut = data.rfind(b"\n", 0, cut - 1) + 1
    if cut:
        yield data[:cut], False
    yield data[cut:], True


def _completed(stream: IO[bytes] | _Recoded, data: bytes) -> bytes:
    """The data, and the further lines that it takes to close a quoted cell."""
    lines, is_open = [data], _quote_open(data)
    while is_open and len(lines) <= _LINES_IN_A_CELL:
        lines.append(stream.readline())
        is_open ^= lines[-1].count(b'"') % 2 == 1
    return b"".join(lines)


def _quote_open(data: bytes) -> bool:
    return b'"' in data and occurrences(data, '"') % 2 == 1


def occurrences(data: bytes, character: str) -> int:
    """As `bytes.count`, but ten times as fast and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _block(data: bytes, line: int, last: bool) -> TextBlock:
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    unfinished = bool(data) and not data.endswith(b"\n")
    data += b"\n" * unfinished
    return TextBlock(data, line, occurrences(data, "\n"), last, unfinished)
