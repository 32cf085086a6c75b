"""The options that settle what a file leaves ambiguous."""

import codecs
from dataclasses import dataclass

from phifit.data.source import DATE_ORDERS, DECIMALS
from phifit.errors import OptionError, quoted
from phifit.notes import Option

TEXT_OPTIONS = ("separator", "decimal", "dates", "encoding", "header")
_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}


def read_option(option: str, value: str | int) -> Option:
    """An option of `phifit.read`, as a part of a message.

    >>> print(read_option("decimal", ","))
    phifit.read(path, decimal=",")
    """
    return Option(option, value, f"phifit.read(path, {Option(option, value)})")


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file. None leaves a matter to be worked out from the file."""

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    header: int | None = None

    def __post_init__(self) -> None:
        for option, value, allowed in ("decimal", self.decimal, DECIMALS), ("dates", self.dates, DATE_ORDERS):
            if value not in (None, *allowed):
                raise OptionError("bad_option", f"{option} is {value!r}. Give one of {quoted(allowed)}.")
        mark = _SEPARATOR_NAMES.get(str(self.separator), self.separator)
        object.__setattr__(self, "separator", mark)
        if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n'):
            raise OptionError("bad_option", f"separator is {mark!r}. Give one character, or tab or space.")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise OptionError(
                "bad_option", f"header is {self.header!r}. Give the line of the column names, or 0 for none."
            )
        try:
            codecs.lookup(self.encoding or "utf-8").name.encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise OptionError(
                "bad_option", f"encoding is {self.encoding!r}. Give a name such as utf-8 or cp1251."
            ) from None

    def allow_only(self, allowed: tuple[str, ...], what: str) -> None:
        """Refuse any other option, since it would have no effect on `what`."""
        for name, value in vars(self).items():
            if value is not None and name not in allowed:
                raise OptionError(
                    "bad_option",
                    "The option ",
                    Option(name, text=name),
                    f" does not apply to {what}. Leave it out.",
                )
