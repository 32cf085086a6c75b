"""What the user should know about how a file was read, gathered block by block in bounded space."""

import re
from collections.abc import Iterable, Sequence

from phifit.arrays import Ints
from phifit.data.names import folded
from phifit.errors import quoted
from phifit.notes import Note

_LINES_SHOWN = 8
#: Labels of a column that are compared with each other; more are identifiers, not categories.
_LABELS_COMPARED = 2000
_STYLING = re.compile(r"\x1b\[[0-9;]*m|[\s.]+$")


class ReadNotes:
    """Sentences, each with the lines that it concerns, and the labels seen so far."""

    def __init__(self) -> None:
        self._lines: dict[Note, tuple[int, list[int]]] = {}
        self._labels: dict[str, dict[str, None]] = {}

    def add(self, code: str, text: str, lines: Sequence[int] | Ints = ()) -> None:
        """Say `text`, which has no final point, followed by the first of the lines."""
        self._count(Note(code, text), len(lines), lines)

    def _count(self, note: Note, count: int, lines: Sequence[int] | Ints) -> None:
        before, shown = self._lines.get(note, (0, []))
        self._lines[note] = before + count, [*shown, *map(int, lines[: _LINES_SHOWN - len(shown)])]

    def see_labels(self, column: str, labels: Iterable[str]) -> None:
        seen = self._labels.setdefault(column, {})
        if len(seen) <= _LABELS_COMPARED:
            seen.update(dict.fromkeys(labels))

    def extend(self, later: "ReadNotes") -> None:
        for note, where in later._lines.items():
            self._count(note, *where)
        for column, labels in later._labels.items():
            self.see_labels(column, labels)

    def notes(self) -> tuple[Note, ...]:
        said = [
            Note(note.code, note, _listed(*where), ".", lines=where[1]) for note, where in self._lines.items()
        ]
        for column, labels in self._labels.items():
            if len(labels) <= _LABELS_COMPARED and (alike := _lookalikes(labels)):
                text = (
                    f'Column "{column}" has labels that differ only in case, spacing or a final point: '
                    f"{quoted(alike)}. They count as different categories; if they are one, spell them alike."
                )
                said.append(Note("similar_labels", text, column=column))
        return tuple(said)


def _listed(count: int, lines: list[int]) -> str:
    if not count:
        return ""
    rest = f" and {count - len(lines):,} more" if count > len(lines) else ""
    return f": line{'s' * (count > 1)} {', '.join(map(str, lines))}{rest}"


def _lookalikes(labels: Iterable[str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        groups.setdefault(_STYLING.sub("", folded(label)), []).append(label)
    return [label for group in groups.values() if len(group) > 1 for label in group]
