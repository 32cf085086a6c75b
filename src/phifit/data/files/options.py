"""The options that settle what a file leaves ambiguous."""

import codecs
from dataclasses import dataclass, fields

from phifit.errors import OptionError, quoted

DECIMALS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}


def both_ways(option: str, value: object) -> str:
    return read_option(option, value)


def read_option(option: str, value: object) -> str:
    """An option as it is typed in Python and on the command line.

    >>> print(read_option("decimal", ","))
    phifit.read(path, decimal=",") or --decimal ","
    """
    typed = f'"{value}"' if isinstance(value, str) else value
    return f"phifit.read(path, {option}={typed}) or --{option} {value if str(value).isalnum() else typed}"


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
        for option, allowed in ("decimal", DECIMALS), ("dates", DATE_ORDERS):
            if getattr(self, option) not in (None, *allowed):
                raise OptionError(f"{option} is {getattr(self, option)!r}. Give one of {quoted(allowed)}.")
        mark = self.separator
        if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n'):
            raise OptionError(f"separator is {mark!r}. Give one character, or tab or space.")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise OptionError(f"header is {self.header!r}. Give the line of the column names, or 0 for none.")
        try:
            codecs.lookup(self.encoding or "utf-8").name.encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise OptionError(
                f"encoding is {self.encoding!r}. Give a name such as utf-8 or cp1251."
            ) from None

    def allow_only(self, allowed: tuple[str, ...], what: str) -> None:
        """Refuse any other option, since it would have no effect on `what`."""
        for field in fields(self):
            if getattr(self, field.name) is not None and field.name not in allowed:
                raise OptionError(
                    f"The option {field.name} (--{field.name}) does not apply to {what}. Leave it out."
                )
