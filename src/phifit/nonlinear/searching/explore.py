"""The global search on rows that are few enough to sweep thousands of times.

Many draws are ranked by their projected loss, the best take a few steps, and the best of those descend. Then
one term at a time is taken out and drawn again, where the residuals are large, until that stops helping.
The effort comes from the equation's structure, since finding the same optimum twice says little about a
narrow one elsewhere.

A *chain* is one such search. All arrays have a first axis of chains, which may be on different groups' rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Ints, Mask
from phifit.nonlinear.evaluating.descent import FAR, Descent, Points
from phifit.nonlinear.evaluating.sample import Sample
from phifit.nonlinear.searching.draws import Drawer, Streams
from phifit.nonlinear.searching.plan import Plan

_FEW_STEPS, _MANY_STEPS = 5, 60
#: The best draw in so many takes a few steps, and stops at this gain.
_ONE_IN, _LOOSE = 8, 1e-4
#: Descents that run to the end in each round; and, while rounds help, the most draws that take steps.
_FINALISTS, _HASTY = 4, 12
#: The first damping at a mirror image, from which a long step would lead straight back.
_CAUTIOUS = 4.0
#: Losses that differ by less than this share are those of one optimum.
SAME = 1e-6
#: A loss below this share of Σ w·y² is rounding, and cannot be bettered.
_PERFECT = 1e-26
#: A quick search draws this many points for each nonlinear parameter.
_QUICK_DRAWS = 10
#: A close fit leaves less than this share of the variance.
_CLEAR = 0.05
#: Terms cancel if their sums of squares are this many times that of their sum.
_CANCELLING = 100
#: Groups that get the full search at once, which bounds the memory for their draws.
BATCH = 64
#: Where the quick descents agree in fewer than this share of the close fits, they may do so by luck.
_USUAL = 0.8
#: Unranked draws for each nonlinear parameter; and more, where a second optimum has shown itself.
_SCATTERED = 12, 64
#: The steps that each of them takes, and the most work in one step of all.
_SOME_STEPS, _SCATTERED_WORK = 20, 3e7
#: The distances from the median of y, in median distances, up to which rows are taken in, in turn.
_REACHES = 2 * 3.0 ** np.arange(12)


class _Effort(NamedTuple):
    """Chains; draws at first, for each move and for each mirror image; and rounds in a row that may fail.

    An equation that is `simple` gets further rounds only if its first leaves doubt.
    """

    chains: int
    draws: int
    redraws: int
    mirror_draws: int
    patience: int
    simple: bool = False

    @staticmethod
    def of(plan: Plan) -> "_Effort":
        count, rugged = len(plan.slots), plan.peaks + plan.kinks + len(plan.waves)
        mirror_draws = 48 * (2 < count <= 6)
        if count <= 2 and not rugged:
            return _Effort(1, 64 * count, 48, 0, 2, simple=True)
        if plan.mixed:
            return _Effort(3, 192 * count, 96, mirror_draws, 5)
        if count <= 3 and rugged <= 1:
            return _Effort(2, 48 * count, 32, mirror_draws, 2)
        if count > 16:
            # Each round has so many moves that a second chain would add little but time.
            return _Effort(1, 256, 16, 0, 6)
        return _Effort(3, 48 * count, 32, mirror_draws, min(max(rugged + 1, 3), 7))


class Explorer:
    """Keeps each group's best `theta` and `loss`, its `runner_up`'s loss, and the ends of all descents.

    `whole` is the rows that the descent's stand for, whose periodogram is sharper than theirs.
    """

    def __init__(
        self, descent: Descent, hints: Floats | None, rng: Streams, whole: Sample | None = None
    ) -> None:
        self._descent, self._rng, self._hints = descent, rng, hints
        self._drawer = Drawer(descent, rng, whole)
        self._plan, self._linear = self._drawer.plan, descent.program.is_linear
        self._effort, count = _Effort.of(self._plan), len(descent.edges) - 1
        self._fixed = np.where(descent.bounds[0] == descent.bounds[1], descent.bounds[0], np.nan)
        self.theta, self.loss = np.zeros((count, descent.program.size)), np.full(count, np.inf)
        self.runner_up, self._ends = self.loss.copy(), list[tuple[Ints, Floats, Floats]]()

    def search(self, groups: Ints) -> None:
        effort, ones = self._effort, np.ones((len(groups), 1, len(self._fixed)))
        # The rules take no account of units, but an equation may have been written for values near 1.
        self._descend(groups, ones)
        if not self._plan.slots:
            return
        chains = groups.repeat(effort.chains)
        first = self._opening(chains)
        unsettled = ~self._is_clear(chains, first) if effort.simple else slice(None)
        self._improve(chains[unsettled], first.theta[unsettled, 0], first.loss[unsettled, 0], effort.patience)
        if any(node.function == "tan" for node in self._descent.program.tree.walk()):
            self._from_between_poles(groups)
        if self._hints is not None:
            hinted = self._first_round(groups, effort.draws // 2, self._hints)
            if not effort.simple:
                self._improve(groups, hinted.theta[:, 0], hinted.loss[:, 0], effort.patience)
        if len(lost := groups[self.loss[groups] == np.inf]):
            self._first_round(lost, 16 * effort.draws)
        self._mirror(groups)
        poor = groups[self._descent.patterned(groups, self.theta[groups])]
        self._scatter(poor, _SCATTERED[0])
        self._scatter(poor[self.runner_up[poor] < np.inf], _SCATTERED[1])

    def glance(self) -> Ints:
        """Give many groups of one simple term a quick search. Returns those in which it leaves no doubt."""
        program, groups = self._descent.program, np.arange(len(self.loss))
        terms = {program.couplings[j] for j in program.linear if program.couplings[j]}
        if not (self._effort.simple and self._plan.slots and len(terms) <= 1 and len(groups) > BATCH):
            return groups[:0]
        quick = self._first_round(groups, _QUICK_DRAWS * len(self._plan.slots), finalists=2)
        if self._hints is not None:
            self._first_round(groups, _QUICK_DRAWS, self._hints, 1)
        self._mirror(groups)
        clear = self._is_clear(groups, quick)
        if clear.sum() < _USUAL * self._is_close(groups).sum():
            return groups[:0]
        return groups[clear & ~self._descent.patterned(groups, self.theta)]

    def taken_ends(self) -> tuple[Ints, Floats, Floats]:
        """The group, θ and loss at the end of each descent since the last call."""
        groups, theta, losses = map(np.concatenate, zip(*self._ends, strict=True))
        self._ends.clear()
        return groups, theta, losses

    def _is_close(self, groups: Ints) -> Mask:
        return np.asarray(self.loss[groups] < _CLEAR * self._descent.variation[groups])

    def _is_clear(self, groups: Ints, ends: Points) -> Mask:
        """Whether all of a chain's descents came to rest at its group's best point, which fits closely.

        Terms that cancel are no such sign: two that merge draw descents from far around.
        """
        least, theta = self.loss[groups], self.theta[groups]
        agreed = (ends.loss[:, -1] <= least * (1 + SAME)) & (ends.rested[:, 0] > 0)
        # Without trials, the Gram matrix has only the linear parameters.
        squares = self._descent.finish(groups, theta[:, None], trials=0)[1][:, 0, :-1, :-1]
        products = squares * theta[:, None] * theta[..., None]
        plain = products.trace(axis1=1, axis2=2) <= _CANCELLING * products.sum(axis=(1, 2))
        return agreed & plain & self._is_close(groups)

    def _scatter(self, groups: Ints, each: int) -> None:
        """Descend from many draws, however badly each fits at first.

        An equation of the wrong shape may do best with terms that make no sense alone, such as two wide peaks
        that nearly cancel. No ranking of draws and no move of one term leads there.
        """
        if not len(groups):
            return
        count = min(each * len(self._plan.slots), 1 + int(_SCATTERED_WORK / self._descent.work))
        run, before = self._descent.run, self.loss[groups]
        drawn = run(groups, self._drawer.draw(groups, np.tile(self._fixed, (len(groups), count, 1))), 0)
        ends = self._descend(groups, _best(run(groups, drawn.theta, _SOME_STEPS, _LOOSE), _FINALISTS).theta)
        better = ends.loss[:, 0] < before * (1 - _LOOSE)
        self._improve(groups[better], ends.theta[better, 0], ends.loss[better, 0], self._effort.patience)

    def _from_between_poles(self, groups: Ints) -> None:
        """Search the rows of moderate y, which are far from any pole; then take in the others by degrees.

        No descent takes a pole past a row, and the rows beside the poles swamp a periodogram.
        """
        descent, chains = self._descent, groups.repeat(self._effort.chains)
        rows, parts = descent.sample, np.split(descent.sample.y, descent.edges[1:-1])
        distances = (np.abs(y - np.median(y)) for y in parts)
        sizes = np.concatenate([each / (np.median(each) or 1.0) for each in distances])
        if sizes.max() <= 2 * _REACHES[0]:
            return

        def within(reach: float) -> Descent:
            kept = replace(rows, weights=rows.weighted((sizes <= reach).astype(float)))
            return Descent(descent.program, kept, descent.bounds[0], descent.bounds[1], descent.edges)

        inner = Explorer(within(_REACHES[0]), None, self._rng)
        first = inner._first_round(chains, 4 * self._effort.draws)
        theta = inner._improve(chains, first.theta[:, 0], first.loss[:, 0], 2)[:, None]
        for reach in _REACHES[1 : _REACHES.searchsorted(sizes.max())]:
            theta = within(reach).run(chains, theta, _SOME_STEPS).theta
        self._descend(chains, theta)

    def _opening(self, groups: Ints) -> Points:
        return (
            self._assembled(groups)
            if len(self._plan.moves) > 3
            else self._first_round(groups, self._effort.draws)
        )

    def _first_round(
        self, groups: Ints, count: int, hints: Floats | None = None, finalists: int = _FINALISTS
    ) -> Points:
        """The ends of a few descents for each chain, best first. `hints` may have a row a chain."""
        kept, run = np.empty((len(groups), count, len(self._fixed))), self._descent.run
        kept[:] = (self._fixed if hints is None else np.where(np.isnan(self._fixed), hints, self._fixed))[
            ..., None, :
        ]
        best = _best(run(groups, self._drawer.draw(groups, kept), 0), max(count // _ONE_IN, finalists))
        if best.loss.shape[1] > finalists:
            best = _best(run(groups, best.theta, _FEW_STEPS, _LOOSE), finalists)
        return self._descend(groups, best.theta)

    def _assembled(self, groups: Ints) -> Points:
        """The end of a descent from terms chosen one at a time, each beside the others as they stand.

        Of many terms drawn at once most are useless, and a descent would turn them into huge ones that
        cancel.
        """
        moves, theta = self._plan.moves, np.tile(self._fixed, (len(groups), 1))
        for move in (moves[0], *moves, *moves, *moves):
            kept = np.where((move | self._linear) & np.isnan(self._fixed), np.nan, theta)
            trials = self._drawer.draw(groups, kept[:, None].repeat(2 * self._effort.redraws, axis=1), theta)
            best = _best(self._descent.run(groups, np.concatenate([theta[:, None], trials], axis=1), 0), 1)
            theta = best.theta[:, 0]
        return self._descend(groups, theta[:, None])

    def _mirror(self, groups: Ints) -> None:
        """Descend from each group's best θ with one sign changed, and from draws with that one value.

        A curve and its near mirror image fit about as well as each other, and no descent leads between them.
        """
        signs = np.where(self._descent.program.slot_of == np.array(self._plan.slots)[:, None], -1.0, 1.0)
        starts = self.theta[groups, None] * signs
        entrants = (
            _best(self._descent.run(groups, starts, _FEW_STEPS), _FINALISTS).theta
            if len(signs) > 2 * _FINALISTS
            else starts
        )
        self._descend(groups, entrants, _CAUTIOUS)
        if count := self._effort.mirror_draws:
            hints = np.where(signs < 0, starts, np.nan).reshape(-1, signs.shape[1])
            self._first_round(groups.repeat(len(signs)), count, hints, 1)

    def _improve(self, groups: Ints, theta: Floats, loss: Floats, patience: int) -> Floats:
        """Each chain's best point after drawing terms again, until `patience` rounds in a row fail."""
        if not len(groups):
            return theta
        sample = self._descent.sample
        floor = _PERFECT * np.add.reduceat(sample.weighted(sample.y**2), self._descent.edges[:-1])[groups]
        chances, theta, loss = np.full(len(groups), patience), theta.copy(), loss.copy()
        for _ in range(4 * (patience + len(self._plan.moves))):
            if not len(active := np.flatnonzero((chances > 0) & (loss > floor))):
                break
            hasty = len(self._plan.moves) > 3 and chances[active].max() == patience
            active = active[chances[active] == patience] if hasty else active
            found = self._next_round(groups[active], theta[active], loss[active], hasty)
            helped = found.loss[:, 0] < loss[active] * (1 - 10 * SAME)
            chances[active] = np.where(helped, patience, chances[active] - 1)
            lower = found.loss[:, 0] < loss[active]
            theta[active[lower]], loss[active[lower]] = found.theta[lower, 0], found.loss[lower, 0]
        return theta

    def _next_round(self, groups: Ints, base: Floats, loss: Floats, hasty: bool) -> Points:
        """The best draws of each move take a few steps, and the best of all those descend."""
        (chains, size), count, run = base.shape, self._effort.redraws, self._descent.run
        # A linear value starts from 0, since one that was huge would leave its successor no digits.
        drawn = (np.vstack([self._plan.moves, ~self._linear]) | self._linear) & np.isnan(self._fixed)
        bases = base[:, None] if hasty else self._without_each_term(groups, base)
        kept = np.where(drawn, np.nan, bases).reshape(chains * bases.shape[1], -1, size).repeat(count, axis=1)
        trials = self._drawer.draw(groups.repeat(bases.shape[1]), kept, bases.reshape(-1, size))
        scored = _best(run(groups.repeat(len(drawn)), trials.reshape(-1, count, size), 0), count // _ONE_IN)
        entrants = Points(*(each.reshape(chains, -1, *each.shape[2:]) for each in scored))
        stepped = run(groups, (_best(entrants, _HASTY) if hasty else entrants).theta, _FEW_STEPS, _LOOSE)
        # Those that are on their way back to the present point would crowd out the others.
        excess = stepped.loss / loss[:, None] - 1
        stepped.loss[(excess > -SAME) & (excess < _LOOSE)] = np.inf
        return self._descend(groups, _best(stepped, 1 if hasty else _FINALISTS - 1).theta)

    def _without_each_term(self, groups: Ints, base: Floats) -> Floats:
        """For each move, the optimum of the other terms; then `base` for a last move, which draws everything.

        Beside the others as they stand, the best draw of a term is the one that it replaces. Once they have
        closed that gap, what is left shows where a term is missing, or where one stands for two.
        """
        heights, bounds, given = self._plan.heights, self._descent.bounds, self._descent.bounds.copy()
        if not heights.any():
            return base[:, None]
        bases = base[:, None].repeat(len(heights) + 1, axis=1)
        for move in np.flatnonzero(heights.any(axis=1)).tolist():
            bounds[:] = np.where(heights[move], np.clip(0, *given), given)
            bases[:, move] = self._descent.run(groups, base[:, None], 2 * _FEW_STEPS, _LOOSE).theta[:, 0]
        bounds[:] = given
        return bases

    def _descend(self, groups: Ints, starts: Floats, damping: float = FAR) -> Points:
        """The ends of descents, best first, which are also kept."""
        found = _best(
            self._descent.run(groups, starts, _MANY_STEPS, damping=damping), each := starts.shape[1]
        )
        self._ends.append((groups.repeat(each), found.theta.reshape(-1, starts.shape[2]), found.loss.ravel()))
        others = np.column_stack([self.loss[groups], np.where(found.rested > 0, found.loss, np.inf)])
        np.minimum.at(self.loss, groups, found.loss[:, 0])
        others[others <= self.loss[groups, None] * (1 + _LOOSE)] = np.inf
        np.minimum.at(self.runner_up, groups, others.min(axis=1))
        least = found.loss[:, 0] == self.loss[groups]
        self.theta[groups[least]] = found.theta[least, 0]
        return found


def _best(points: Points, count: int) -> Points:
    order = points.loss.argsort(axis=1)[:, :count]
    chains = np.arange(len(order))[:, None]
    return Points(points.theta[chains, order], points.loss[chains, order], points.rested[chains, order])
