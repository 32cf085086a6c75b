"""What the checks of single groups amount to, where some of many would fail by chance."""

from collections.abc import Mapping

from phifit.errors import quoted
from phifit.inference.diagnostics.assumptions import LEVEL
from phifit.notes import Note
from phifit.results.notes import positions_by_code

NAMED_GROUPS = 5
#: The most that one check speaks on a group for which all is well.
FALSE_ALARMS = 0.02


def summed_up(by_group: Mapping[str, tuple[Note, ...]], total: int) -> tuple[Note, ...]:
    """Each finding once, as the group with the most evidence words it. There are `total` groups."""
    labels, notes = list(by_group), []
    for code, found in positions_by_code(by_group.values()).items():
        first = min(found, key=lambda at: _p_value(found[at]))
        if not _is_beyond_chance(_p_value(found[first]), len(found), len(labels)):
            continue
        start = f'In group "{labels[first]}"'
        if others := [labels[at] for at in found if at != first]:
            start += f", and likewise in {quoted(others, NAMED_GROUPS)}"
        start += f" (of the first {len(labels)} groups)" * (len(labels) < total)
        groups = [labels[first], *others]
        notes.append(Note(code, f"{start}: ", found[first], **found[first].fields, groups=groups))
    return tuple(notes)


def _p_value(note: Note) -> float:
    """0 for a finding that is no test."""
    return value if isinstance(value := note.fields.get("p_value"), float) else 0.0


def _is_beyond_chance(least: float, failed: int, checked: int) -> bool:
    """By Bonferroni's bound on the `least` p-value, or by the number of groups that `failed`."""
    from scipy.special import bdtrc

    return bool(least * checked < LEVEL or bdtrc(failed - 1, checked, FALSE_ALARMS) < LEVEL)
