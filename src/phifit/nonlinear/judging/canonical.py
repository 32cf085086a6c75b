"""One form for all the parameters that give the same curve.

Widths, frequencies and a wave's amplitude are positive, a frequency is the lowest that the inputs' grid
allows, a phase is within half a period of 0, and like terms are in order of position or rate. Constraints
come first, and then a hint: the form that is nearer to it stays.
"""

from collections.abc import Callable, Iterator
from math import pi

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.judging.symmetries import (
    SAME_CURVE,
    Move,
    Wave,
    period_of,
    refitted,
    slope_of,
    symmetries_of,
)
from phifit.objective.region import Region


def canonical(
    program: Program, thetas: Floats, region: Region, hints: Floats | None, rows_of: Callable[[int], Sample]
) -> Floats:
    """The form of each row of `thetas`. `rows_of` gives the data that it was fitted to."""
    flips, waves, swaps = symmetries_of(program)
    if not (flips or waves or swaps):
        return thetas
    forms = _Forms(program, thetas, region, hints, rows_of)
    with np.errstate(all="ignore"):
        for wave in waves:
            forms.unalias(wave)
        for move in flips:
            forms.apply(move)
        # Every pair is exchanged if need be, so one pass sorts, unless hints or constraints hold some back.
        for _ in swaps:
            if not sum(map(forms.apply, swaps)):
                break
        for wave in waves:
            forms.reduce_phase(wave)
    return forms.thetas


def images(program: Program, theta: Floats) -> Iterator[Floats]:
    """The other forms that one move makes of `theta`. Constraints may allow one where they forbid another."""
    flips, _, swaps = symmetries_of(program)
    for move in flips + swaps:
        if not move.loose and (moved := _moved(program, theta[None], move)) is not None:
            yield moved[0]


def out_of_form(program: Program, theta: Floats) -> Mask:
    """The parameters that a flip is still due to change, so that their values go by the wrong names."""
    values, found = _by_slot(program, theta[None]), np.zeros(len(program.slots), bool)
    for move in symmetries_of(program).flips:
        found[list(move.changed)] |= move.wrong @ [value.mean() for value in values] > 0
    return found[program.slot_of]


def _by_slot(program: Program, thetas: Floats) -> list[Floats]:
    return [thetas[:, slot.first : slot.first + slot.size] for slot in program.slots]


def _moved(program: Program, thetas: Floats, move: Move) -> Floats | None:
    """None if the move would give a shared parameter a value for each level."""
    moved, slots = thetas.copy(), program.slots
    old, new = _by_slot(program, thetas), _by_slot(program, moved)
    for j in move.changed:
        read = np.flatnonzero(move.matrix[j]).tolist()
        if any(slots[k].by not in (None, slots[j].by) for k in read):
            return None
        new[j][:] = sum(move.matrix[j, k] * old[k] for k in read) + move.shift[j]
    if (wave := move.wave) is not None and wave.phase is not None:
        if not _has_own_period(program, wave):
            return None
        new[wave.phase] += period_of(wave, old) / 2
    return moved


def _has_own_period(program: Program, wave: Wave) -> bool:
    if not wave.is_delay or wave.frequency is None or wave.phase is None:
        return True
    return program.slots[wave.frequency].by in (None, program.slots[wave.phase].by)


class _Forms:
    """Rows of parameters on their way to the canonical form."""

    def __init__(
        self,
        program: Program,
        thetas: Floats,
        region: Region,
        hints: Floats | None,
        rows_of: Callable[[int], Sample],
    ) -> None:
        self.program, self.thetas, self.region, self.rows_of = program, thetas.copy(), region, rows_of
        self.hints = None if hints is None or np.isnan(hints).all() else hints
        self.values = _by_slot(program, self.thetas)

    def apply(self, move: Move) -> bool:
        """Make the move where it is due, level by level if it changes only parameters that have levels."""
        program, slots, keys = self.program, self.program.slots, move.wrong.nonzero()[0].tolist()
        by = {slots[j].by for j in move.changed}
        each = len(by) == 1 and not move.loose
        terms = [move.wrong[j] * self.values[j] for j in keys]
        due = sum(terms if each else [term.mean(axis=1, keepdims=True) for term in terms]) > 0
        if self.hints is None and not np.any(due):
            return False
        if (moved := _moved(program, self.thetas, move)) is None:
            return False
        if self.hints is not None:
            gains = _by_slot(program, self._distance(self.thetas) - self._distance(moved))
            gain = sum(gains[j] if each else gains[j].sum(axis=1, keepdims=True) for j in move.changed)
            due = np.where(np.abs(gain) > SAME_CURVE, gain > 0, due)
        new = _by_slot(program, moved)
        for j in move.changed:
            new[j][:] = np.where(due, new[j], self.values[j])
        if move.loose:
            held = [slots[j].first + k for j in move.changed for k in range(slots[j].size)]
            for at in np.flatnonzero(due).tolist():
                found = refitted(program, self.rows_of(at), self.thetas[at], moved[at], held)
                moved[at] = self.thetas[at] if found is None else found
        return self._accept(moved)

    def reduce_phase(self, wave: Wave) -> None:
        """To within half a period of its hint; else of 0, or for a delay of the first input."""
        if wave.phase is None or not _has_own_period(self.program, wave):
            return
        middle = np.zeros((len(self.thetas), 1))
        if wave.is_delay:
            firsts = [self.rows_of(at).columns[wave.column].min() for at in range(len(middle))]
            middle[:, 0] = -np.sign(wave.turn) * np.array(firsts)
        if self.hints is not None:
            hint = _by_slot(self.program, self.hints[None])[wave.phase]
            middle = np.where(np.isnan(hint), middle, hint)
        moved, period = self.thetas.copy(), period_of(wave, self.values)
        phase = _by_slot(self.program, moved)[wave.phase]
        phase -= period * np.round((phase - middle) / period)
        self._accept(moved)

    def unalias(self, wave: Wave) -> None:
        """On a grid, frequencies that differ by a turn a step are one."""
        program, slots = self.program, self.program.slots
        if wave.frequency is None or any(j is not None and slots[j].by for j in (wave.frequency, wave.phase)):
            return
        frequency, moved = slots[wave.frequency].first, self.thetas.copy()
        if self.hints is not None and not np.isnan(self.hints[frequency]):
            return
        for at, slope in enumerate(slope_of(wave, self.values)[:, 0].tolist()):
            rows, theta = self.rows_of(at), moved[at]
            x = rows.columns[wave.column]
            # Some gap among the first rows is a step of the grid or more.
            if not abs(slope) * np.diff(np.unique(x[:100])).min(initial=np.inf) > pi:
                continue
            step = np.diff(np.unique(x)).min(initial=np.inf)
            if not (turns := np.round(slope * step / (2 * pi))) or not np.isfinite(turns):
                continue
            least = slope - 2 * pi * turns / step
            theta[frequency] = (least / wave.rate) ** wave.power
            if wave.phase is not None:
                phase, lost = slots[wave.phase].first, (slope - least) * x[0]
                delayed = (theta[phase] * slope + lost / wave.turn) / least
                theta[phase] = delayed if wave.is_delay else theta[phase] + lost / wave.turn
            found = refitted(program, rows, self.thetas[at], theta, [frequency])
            theta[:] = self.thetas[at] if found is None else found
        self._accept(moved)

    def _distance(self, thetas: Floats) -> Floats:
        """Of each parameter from its hint, as a share of both: 0 where there is none."""
        assert self.hints is not None
        return np.nan_to_num(np.abs(thetas - self.hints) / (np.abs(thetas) + np.abs(self.hints)))

    def _accept(self, moved: Floats) -> bool:
        taken = (moved != self.thetas).any(axis=1) & np.isfinite(moved).all(axis=1) & self.region.holds(moved)
        self.thetas[taken] = moved[taken]
        return bool(taken.any())
