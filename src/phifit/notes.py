"""What phifit tells its user, as records. Programs read the code and the fields; people read the text."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Self


class Option(str):
    """A mention of an option, which reads as it is typed in Python. The command line spells it its own way.

    >>> print(Option("se", "HC3"), Option("cluster"), Option("penalty", "lasso", "penalty=Lasso()"))
    se="HC3" cluster= penalty=Lasso()
    """

    name: str
    value: str | float | None

    def __new__(cls, name: str, value: str | float | None = None, text: str | None = None) -> Self:
        typed = "" if value is None else f'"{value}"' if isinstance(value, str) else value
        option = super().__new__(cls, f"{name}={typed}" if text is None else text)
        option.name, option.value = name, value
        return option

    def __reduce__(self) -> tuple[object, ...]:
        return Option, (self.name, self.value, str(self))


class Note(str):
    """A text with a `code` for its kind, and `fields` for the names and values that it is about.

    The parts are plain text, options and other notes. An f-string would flatten the last two.

    >>> note = Note("unequal_spread", "Use ", Option("se", "HC3"), ".", p_value=1e-4)
    >>> note, note.code, note.fields
    ('Use se="HC3".', 'unequal_spread', {'p_value': 0.0001})
    >>> note.worded(lambda option: f"--{option.name} {option.value}")
    'Use --se HC3.'
    """

    code: str
    fields: Mapping[str, object]
    parts: tuple[str, ...]

    def __new__(cls, code: str, /, *parts: str, **fields: object) -> Self:
        note = super().__new__(cls, "".join(parts))
        note.code, note.fields = code, fields
        note.parts = tuple(
            one for part in parts for one in (part.parts if isinstance(part, Note) else [part])
        )
        return note

    def __reduce__(self) -> tuple[object, ...]:
        return partial(Note, **self.fields), (self.code, *self.parts)

    def worded(self, spell: Callable[[Option], str]) -> str:
        """The text, with each option as `spell` gives it."""
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.parts)
