"""The library's advice, in the words of the command line."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from phifit.errors import PhifitWarning
from phifit.notes import Note, Option


def reworded(message: str) -> str:
    """The message, with each option as it is typed in a shell.

    >>> reworded(Note("advice", "Use ", Option("se", "HC3"), " or ", Option("cluster"), "."))
    'Use --se HC3 or --cluster.'
    """
    return message.worded(_spelt) if isinstance(message, Note) else message


def _spelt(option: Option) -> str:
    flag, value = "--" + option.name.replace("_", "-"), option.value
    if value is None or value is True:
        return flag
    flag += "-to" * (option.name == "back")  # a flag cannot both take a value and go without
    if re.search(r'[`$"]', str(value)):
        # Within double quotes a shell would run or expand these.
        return f"{flag} {shlex.quote(str(value))}"
    return f"{flag} {value}" if re.fullmatch(r"\w[\w.,+-]*", str(value)) else f'{flag} "{value}"'


@contextmanager
def noting(notes: list[Note]) -> Iterator[None]:
    """Add to `notes` what the library warns of inside."""
    with warnings.catch_warnings(record=True, action="always", category=PhifitWarning) as caught:
        yield
    notes += [each.message.note for each in caught if isinstance(each.message, PhifitWarning)]


def tell(message: str) -> None:
    """Say something on standard error. Control characters, which came from a file, are shown escaped."""
    from phifit.display.formatting import plain

    print(*map(plain, reworded(message).split("\n")), sep="\n", file=sys.stderr)
