"""The errors and warnings that phifit raises."""

from collections.abc import Collection, Iterable, Mapping

from phifit.notes import Note, Option

#: So many choices are listed whole.
_SHORT_LIST = 30


class PhifitError(ValueError):
    """Base of every error: the message gives the cause, the offending value and what to try.

    Attributes:
        code: A word for the cause, which stays the same when the wording changes.
        fields: The names and values that the message is about.
    """

    def __init__(self, code: str | Note, /, *parts: str, **fields: object) -> None:
        self.note = code if isinstance(code, Note) else Note(code, *parts, **fields)
        super().__init__(self.note)

    def __str__(self) -> str:
        return str(self.note)

    @property
    def code(self) -> str:
        return self.note.code

    @property
    def fields(self) -> Mapping[str, object]:
        return self.note.fields


class DataError(PhifitError):
    """The data cannot be used as it is."""


class FormulaError(PhifitError):
    """The formula cannot be read, or asks for too much."""


class OptionError(PhifitError):
    """An option, or a combination of options, is not supported."""


class SolverError(PhifitError):
    """A solver's answer failed its check of optimality."""


class ModelFileError(PhifitError):
    """A saved model cannot be read."""


class PhifitWarning(UserWarning):
    """The fit succeeded, but not quite as asked: a redundant column was left out, say."""

    @property
    def note(self) -> Note:
        return self.args[0]


def quoted(names: Iterable[object], limit: int = 12) -> str:
    """The names in quotes, cut short past `limit`."""
    shown = [f'"{name}"' for name in names]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def suggestion(name: str, known: Iterable[str], what: str) -> str:
    """A sentence that offers the known name closest to `name`, or else lists the known `what`."""
    from difflib import get_close_matches

    by_lower = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return f'Did you mean "{by_lower[close[0]]}"?'
    return f"The {what} are {quoted(by_lower.values(), _SHORT_LIST if len(by_lower) <= _SHORT_LIST else 12)}."


def bad_option(name: str, value: object, wanted: str) -> OptionError:
    mention = Option(name, text=name)
    return OptionError("bad_option", mention, f" is {value!r}. Give {wanted}.", option=name, value=value)


def known_word(word: object, known: Collection[str], what: str, code: str = "bad_option") -> str:
    """The word in lower case, if it is among those `known` for `what`."""
    if (lower := str(word).lower()) not in known:
        raise OptionError(code, f'There is no {what} "{word}". {suggestion(str(word), known, what + "s")}')
    return lower
