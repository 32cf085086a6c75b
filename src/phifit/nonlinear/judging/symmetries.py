"""The changes of an equation's parameters that leave its curve as it is.

The tree suggests them: a sign or two flipped, two terms exchanged, a phase turned. Each is then tried at
one arbitrary point, with the linear parameters free to make up for it. An identity that holds there to
rounding holds everywhere.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from math import pi
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats
from phifit.expressions.syntax import Node
from phifit.nonlinear.evaluating.descent import descend
from phifit.nonlinear.evaluating.program import Program
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.reading.curves import operands

#: Two curves that differ by less than this share are one.
SAME_CURVE = 1e-8
_WAVES = "sin", "cos"
#: Flips are sought among up to this many parameters of a term at once.
_MOST_FLIPPED = 3


class Wave(NamedTuple):
    """An angle that is linear in `column`, with the slope `rate`·θ[frequency]^`power`.

    A unit of the `phase` adds `turn` to it; if the phase `is_delay`, that times the slope.
    """

    column: str
    rate: float
    frequency: int | None
    power: int
    phase: int | None
    turn: float
    is_delay: bool


class Move(NamedTuple):
    """θ → matrix·θ + shift, by slot, and half a period more for the phase of `wave`.

    It is due where `wrong`·θ > 0. The slots that are not `changed` must be refitted if it is `loose`.
    """

    matrix: Floats
    shift: Floats
    wrong: Floats
    changed: tuple[int, ...]
    wave: Wave | None = None
    loose: bool = False


class Symmetries(NamedTuple):
    """`flips` come before the phases of the `waves` are reduced, and `swaps` after."""

    flips: tuple[Move, ...]
    waves: tuple[Wave, ...]
    swaps: tuple[Move, ...]


class Probe:
    """The equation with one value for each slot, at arbitrary parameters and inputs within its domain."""

    def __init__(self, program: Program) -> None:
        self.program, rng = Program.of(program.pooled), np.random.default_rng(0)
        self.number = {slot.name: j for j, slot in enumerate(program.slots)}
        self.linear = list(program.linear)
        size, rows = len(program.slots), 24 + 8 * len(program.slots)
        for _ in range(8):
            self.theta = rng.uniform(0.5, 2.0, size)
            columns = {name: rng.uniform(0.1, 3.0, rows) for name in program.inputs}
            if not columns:
                self.columns = {"": np.zeros(rows)}
                return
            inside = np.isfinite(self.program.evaluate(self.theta, columns)[1]).all(axis=0)
            self.columns = {name: values[inside] for name, values in columns.items()}
            if 3 * inside.sum() >= rows:
                return
        self.columns = columns

    def slots_in(self, node: Node) -> list[int]:
        """Those that are not linear, in order of appearance."""
        numbers = (self.number[each.value] for each in node.walk() if each.kind == "parameter")
        return [j for j in dict.fromkeys(numbers) if j not in self.linear]

    def parts(self, theta: Floats) -> Floats:
        """The curve of each linear parameter, and last what has none, as columns."""
        bare = theta.copy()
        bare[self.linear] = 0.0
        values, derivatives = self.program.evaluate(bare, self.columns)
        return np.vstack([derivatives[self.linear], values]).T

    def move(self, matrix: Floats, wrong: Floats, turned: Floats | float = 0.0) -> Move | None:
        """The move that does this to the other slots, if sums of the linear ones make up for it."""
        before, after = self.parts(self.theta), self.parts(matrix @ self.theta + turned)
        if not (np.isfinite(before).all() and np.isfinite(after).all()):
            return None
        amends = np.round(np.linalg.lstsq(after[:, :-1], before - after)[0])
        if not np.abs(after + after[:, :-1] @ amends - before).max() <= SAME_CURVE * np.abs(before).max():
            return None
        shift, matrix = np.zeros(len(matrix)), matrix.copy()
        matrix[np.ix_(self.linear, self.linear)] += amends[:, :-1]
        shift[self.linear] = amends[:, -1]
        changed = (matrix != np.eye(len(matrix))).any(axis=1) | (shift != 0) | (turned != 0)
        return Move(matrix, shift, wrong, tuple(np.flatnonzero(changed).tolist()))


def refitted(program: Program, sample: Sample, old: Floats, new: Floats, held: list[int]) -> Floats | None:
    """The parameters with `new`'s values at `held` that give `old`'s curve on these rows, if any do."""
    values = program.evaluate(old, sample.columns, sample.codes, jacobian=False)[0]
    lower, upper = np.full(old.size, -np.inf), np.full(old.size, np.inf)
    lower[held] = upper[held] = new[held]
    found = descend(program, Sample(sample.columns, values, None, sample.codes), new, lower, upper)
    return found.theta if found.objective <= SAME_CURVE**2 * (values @ values) else None


@lru_cache(maxsize=256)
def symmetries_of(program: Program) -> Symmetries:
    probe = Probe(program)
    calls = (node for node in probe.program.tree.walk() if node.function in _WAVES)
    waves = tuple(
        filter(None, (_wave(probe, angle) for angle in dict.fromkeys(one.args[0] for one in calls)))
    )
    turns = {wave.phase: _half_turn(probe, wave) for wave in waves if wave.phase is not None}
    periodic = [wave if _repeats(probe, wave) else wave._replace(phase=None) for wave in waves]
    flips = *_flips(probe, set(turns)), *filter(None, turns.values())
    return Symmetries(flips, tuple(periodic), tuple(_swaps(probe, set(turns))))


def _flips(probe: Probe, phases: set[int]) -> Iterator[Move]:
    """Each least set of signs that can be flipped. The first of them is made positive."""
    tree, size, done = probe.program.tree, probe.theta.size, set[int]()
    terms = [probe.slots_in(term) for term in operands(tree, "sum")]
    for count in range(1, _MOST_FLIPPED + 1):
        for flipped in dict.fromkeys(some for slots in terms for some in combinations(slots, count)):
            leading = [j for j in flipped if j not in phases]
            if not leading or done.intersection(flipped):
                continue
            signs = np.ones(size)
            signs[list(flipped)] = -1.0
            if move := probe.move(np.diag(signs), -np.eye(size)[leading[0]]):
                done.update(flipped)
                yield _upright(probe, move)


def _upright(probe: Probe, move: Move) -> Move:
    """Where a flip exchanges parameters called top and bottom, their names decide, and not the sign."""
    for name, top in probe.number.items():
        bottom = probe.number.get(name.replace("top", "bottom"), top)
        if bottom != top and move.matrix[top, bottom] == 1:
            unit = np.eye(probe.theta.size)
            return move._replace(wrong=unit[bottom] - unit[top])
    return move


def _swaps(probe: Probe, phases: set[int]) -> Iterator[Move]:
    """Exchanges of the parameters of two terms or factors, which put the lesser position or rate first."""
    size, seen = probe.theta.size, set[frozenset[int]]()
    for node in probe.program.tree.walk():
        parts = operands(node, node.kind) if node.kind in ("sum", "product") else ()
        shapes = [(each, probe.slots_in(each)) for each in parts if each.columns()]
        for (term, one), (_, other) in combinations(shapes, 2):
            left, right = [j for j in one if j not in other], [j for j in other if j not in one]
            if not left or len(left) != len(right) or (both := frozenset(left + right)) in seen:
                continue
            seen.add(both)
            matrix, wrong = np.eye(size), np.zeros(size)
            matrix[left + right] = matrix[right + left]
            roles = dict(_roles(probe, term, periodic=False))
            key = min(left, key=lambda j: (j in phases, roles.get(j, (3, 1))[0]))
            wrong[[key, right[left.index(key)]]] = roles.get(key, (3, 1))[1] * np.array([1.0, -1.0])
            if move := probe.move(matrix, wrong):
                yield move
            elif _can_refit(probe, matrix, list(both)):
                yield Move(matrix, np.zeros(size), wrong, tuple(both), loose=True)


def _can_refit(probe: Probe, matrix: Floats, held: list[int]) -> bool:
    """Whether the other slots make up for an exchange in some way, as `share` does by 1 − `share`."""
    sample = Sample(probe.columns, np.empty(0))
    return refitted(probe.program, sample, probe.theta, matrix @ probe.theta, held) is not None


def _roles(
    probe: Probe, node: Node, *, periodic: bool, depth: int = 0
) -> Iterator[tuple[int, tuple[int, int]]]:
    """For each slot that meets the data, its claim to order the terms (0 is best), and the direction.

    A position is added to a column. A rate multiplies one inside a function; a time or a period divides it.
    """
    if node.kind in ("sum", "product", "power") and node.columns():
        signs = ["", *node.value] if node.kind != "power" else ["", ""]
        for sign, arg in zip(signs, node.args, strict=True):
            for j in [] if arg.columns() else probe.slots_in(arg):
                if node.kind == "sum":
                    yield j, (0 if any(each.kind == "column" for each in node.args) else 2, 1)
                elif depth or node.kind == "power":
                    yield j, (1, -1 if sign == "/" and periodic else 1)
    if node.kind in ("call", "power"):
        periodic, depth = node.function in ("exp", *_WAVES), depth + 1
    for arg in node.args:
        yield from _roles(probe, arg, periodic=periodic, depth=depth)


def _wave(probe: Probe, angle: Node) -> Wave | None:
    slots = probe.slots_in(angle)
    if len(angle.columns()) != 1 or not slots:
        return None
    (column,), program = angle.columns(), Program.of(angle)
    at = [probe.number[slot.name] for slot in program.slots]
    values, derivatives = program.evaluate(probe.theta[at], {column: np.array([1.0, 2.0, 3.0])})
    slope = values[1] - values[0]
    if not (slope and np.isclose(values[2] - values[1], slope)):
        return None
    # Each slot's elasticity of the slope: ±1 for a frequency or a period, and 0 for a phase.
    powers = (derivatives[:, 1] - derivatives[:, 0]) * probe.theta[at] / slope
    moving, still = np.flatnonzero(~np.isclose(powers, 0)), np.flatnonzero(np.isclose(powers, 0))
    if moving.size > 1 or not np.allclose(np.abs(powers[moving]), 1):
        return None
    frequency, power = (at[moving[0]], round(powers[moving[0]])) if moving.size else (None, 0)
    rate = slope if frequency is None else slope / probe.theta[frequency] ** power
    if still.size != 1:
        return Wave(column, rate, frequency, power, None, 0.0, False)
    turn = derivatives[still[0], 0]
    is_delay = bool(np.isclose(abs(turn / slope), 1))
    return Wave(column, rate, frequency, power, at[still[0]], turn / slope if is_delay else turn, is_delay)


def slope_of(wave: Wave, theta: "Floats | list[Floats]") -> Floats:
    """The angle's derivative in its column. `theta` is by slot."""
    return np.asarray(wave.rate * (1.0 if wave.frequency is None else theta[wave.frequency] ** wave.power))


def period_of(wave: Wave, theta: "Floats | list[Floats]") -> Floats:
    """That of the phase."""
    return np.asarray(np.abs(2 * pi / (wave.turn * (slope_of(wave, theta) if wave.is_delay else 1.0))))


def _turned(probe: Probe, wave: Wave, share: float) -> Move | None:
    unit = np.eye(probe.theta.size)
    return probe.move(unit, np.zeros(len(unit)), unit[wave.phase] * share * period_of(wave, probe.theta))


def _repeats(probe: Probe, wave: Wave) -> bool:
    """Whether its phase counts for nothing else, as the centre of a wave packet would."""
    return wave.phase is not None and _turned(probe, wave, 1.0) is not None


def _half_turn(probe: Probe, wave: Wave) -> Move | None:
    """The move that makes the amplitude positive."""
    if (move := _turned(probe, wave, 0.5)) is None or not (negated := move.matrix.diagonal() < 0).any():
        return None
    return move._replace(wrong=-np.eye(negated.size)[negated.argmax()], wave=wave)
