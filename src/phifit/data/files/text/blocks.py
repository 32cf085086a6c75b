"""A text file as blocks of whole lines, in UTF-8 with one kind of line end."""

import codecs
from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from phifit.data.files.options import read_option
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
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


class TextBlock(NamedTuple):
    """`size` lines, each ended by a line feed, of which the first is line `line` of the file."""

    data: bytes
    line: int
    size: int
    last: bool = False
    #: Whether the file itself stops without ending the line.
    unfinished: bool = False


class Lines:
    """The lines of a file. Its `encoding` stays open for as long as it is plain ASCII."""

    def __init__(self, origin: Origin, encoding: str | None) -> None:
        self.origin, self.encoding = origin, encoding and codecs.lookup(encoding).name

    def text(self, block: TextBlock) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            line = block.line + block.data.count(b"\n", 0, error.start)
            raise self._undecodable(f"is not UTF-8 on line {line}") from None

    def head(self, size: int, count: int) -> TextBlock:
        """About the first `size` bytes, but `count` lines at least."""
        data = b""
        for block in self.blocks(1, size + TAIL_BYTES):
            data += block.data
            if block.line + block.size > count:
                break
        return block._replace(data=data, line=1, size=block.line + block.size - 1)

    def blocks(self, start: int, size: int | None = None) -> Iterator[TextBlock]:
        """The blocks from line `start` on. There is at least one."""
        line = 1
        for data, last in _stretches(self._utf8(size)):
            data = data.removeprefix(codecs.BOM_UTF8)
            unfinished = bool(data) and not data.endswith(b"\n")
            data += b"\n" * unfinished
            count = occurrences(data, b"\n")
            skipped = min(max(start - line, 0), count)
            yield TextBlock(data.split(b"\n", skipped)[-1], line + skipped, count - skipped, last, unfinished)
            line += count

    def _utf8(self, size: int | None) -> Iterator[bytes]:
        decoder, sizes = None, chain([size or min(FIRST_BYTES, BLOCK_BYTES)], repeat(size or BLOCK_BYTES))
        with self.origin.open() as raw:
            for data in map(raw.read, sizes):
                if self.encoding is None and (not data.isascii() or b"\0" in data[:64]):
                    data += raw.read(64)  # to complete a character at the very end
                    self.encoding = self._detected(data)
                try:
                    if self.encoding in (None, "utf-8", "utf-8-sig"):
                        yield data
                    else:
                        decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                        yield decoder.decode(data, final=not data).encode()
                except UnicodeError as error:
                    raise self._undecodable(f"is truncated, or is not {self.encoding} ({error})") from None
                if not data:
                    return

    def _detected(self, data: bytes) -> str:
        """The library is shown the text from its first accent on, without the Ctrl-Z that ends a DOS file."""
        import chardet

        start = int(np.argmax(np.frombuffer(data, np.int8) <= 0)) // 4 * 4
        shown = data[max(start - 256, 0) :].rstrip(b"\x1a")
        encoding = chardet.detect(shown, include_encodings=_ENCODINGS, no_match_encoding=None)["encoding"]
        if encoding is None:
            raise self._undecodable("is not text in UTF-8, UTF-16 or Windows-1252")
        return codecs.lookup(encoding).name

    def _undecodable(self, what: str) -> DataError:
        return DataError(
            "bad_encoding",
            f"{self.origin.name} {what}. Save it as UTF-8, or name its encoding, as in ",
            read_option("encoding", "cp1252"),
            ".",
        )


def _stretches(pieces: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Whole records, and whether they are the last. Holding back a tail keeps a footer in one piece."""
    tail, ends_in_return = b"", False
    for piece in pieces:
        piece, ends_in_return = piece.removeprefix(b"\n" * ends_in_return), piece.endswith(b"\r")
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not (cut := piece.rfind(b"\n", 0, -TAIL_BYTES) + 1):
            tail += piece
            continue
        data = b"".join([tail, memoryview(piece)[:cut]])
        end = _outside_quotes(data)
        tail = data[end:] + piece[cut:]
        if end:
            yield data[:end], False
    yield tail, True


def _outside_quotes(data: bytes) -> int:
    """The end of the last line that leaves no quoted cell open."""
    end, is_open = len(data), b'"' in data and occurrences(data, b'"') % 2 == 1
    for _ in range(_LINES_IN_A_CELL):
        if not is_open:
            return end
        start = data.rfind(b"\n", 0, end - 1) + 1
        end, is_open = start, data.count(b'"', start, end) % 2 == 0
    return len(data)


def occurrences(data: bytes, text: bytes) -> int:
    """As `bytes.count`. One byte or four are compared as numbers: ten times as fast, and without the GIL."""
    if (size := len(text)) not in (1, 4) or len(data) < size:
        return data.count(text)
    views = (np.frombuffer(data, f"<u{size}", (len(data) - start) // size, start) for start in range(size))
    return sum(int(np.count_nonzero(view == int.from_bytes(text, "little"))) for view in views)
