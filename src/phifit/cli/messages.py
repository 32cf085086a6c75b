"""The library's advice, in the words of the command line."""

import re
import shlex
import sys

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
    if re.search(r'[`$"]', str(value)):
        # Within double quotes a shell would run or expand these.
        return f"{flag} {shlex.quote(str(value))}"
    return f"{flag} {value}" if re.fullmatch(r"\w[\w.,+-]*", str(value)) else f'{flag} "{value}"'


def tell(message: str) -> None:
    """Say something on standard error. Control characters, which came from a file, are shown escaped."""
    from phifit.display.formatting import plain

    print(*map(plain, reworded(message).split("\n")), sep="\n", file=sys.stderr)
