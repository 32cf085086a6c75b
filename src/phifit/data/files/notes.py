"""What the user should know about how a file was read, gathered block by block in bounded space."""

import re
from collections.abc import Iterable, Sequence

from phifit.arrays import Ints
from phifit.data.names import folded
from phifit.errors import quoted

_LINES_SHOWN = 8
#: Labels of a column that are compared with each other; more are identifiers, not categories.
_LABELS_COMPARED = 2000
_STYLING = re.compile(r"\x1b\[[0-9;]*m|[\s.]+$")


class ReadNotes:
    """Sentences, each with the lines that it concerns, and the labels seen so far."""

    def __init__(self) -> None:
        self._lines: dict[str, tuple[int, list[int]]] = {}
        self._labels: dict[str, dict[str, None]] = {}

    def add(self, text: str, lines: Sequence[int] | Ints = (), count: int | None = None) -> None:
        """Say `text`, followed by the first of the lines, of which there are `count`."""
        before, shown = self._lines.get(text, (0, []))
        shown = [*shown, *map(int, lines[: _LINES_SHOWN - len(shown)])]
        self._lines[text] = before + (len(lines) if count is None else count), shown

    def see_labels(self, column: str, labels: Iterable[str]) -> None:
        seen = self._labels.setdefault(column, {})
        if len(seen) <= _LABELS_COMPARED:
            seen.update(dict.fromkeys(labels))

    def extend(self, later: "ReadNotes") -> None:
        for text, (count, lines) in later._lines.items():
            self.add(text, lines, count)
        for column, labels in later._labels.items():
            self.see_labels(column, labels)

    def notes(self) -> tuple[str, ...]:
        said = [f"{text}{_listed(*where)}." for text, where in self._lines.items()]
        for column, labels in self._labels.items():
            if len(labels) <= _LABELS_COMPARED and (alike := _lookalikes(labels)):
                said.append(
                    f'Column "{column}" has labels that differ only in case, spacing or a final point: '
                    f"{quoted(alike)}. They count as different categories; if they are one, spell them alike."
                )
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
