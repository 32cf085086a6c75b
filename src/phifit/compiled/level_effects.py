"""The effect of each level of a category, given the rest of the fit: one location problem a level."""

from math import copysign, inf

import numpy as np

from phifit.arrays import EPS, Floats, Ints
from phifit.compiled.jit import add_unordered, helper, kernel
from phifit.compiled.rho import INSIDE, bisquare_at

#: No level takes nearly so many steps. The fit's own check of optimality would notice one that did.
MAX_STEPS = 200
#: Steps after which a walk from row to row gives way to halving the rows that are left.
WALK = 6
#: The most rows of a level from which a bisquare's minimum is sought.
TRIALS = 24
#: A start within this share of the bisquare's corner of a known minimum leads there too.
SAME_BASIN = 0.25
#: Newton's method squares a step of this share of the corner, which leaves only rounding.
SETTLED = 1e-8


@kernel
def huber_effects(
    c: float, tilt: float, starts: Ints, residuals: Floats, roots: Floats, counts: Floats, effects: Floats
) -> None:
    """Solve Σ count·root·(ψ(u) + tilt) = 0 in each level, for u = root·(residual − effect), from `effects`.

    Where an interval does so, its middle is taken. With roots so large that only a residual of 0 is
    inside, that is a weighted quantile.
    """
    for level in range(effects.size):
        first, end, effect = starts[level], starts[level + 1], effects[level]
        low, high = -inf, inf
        for step in range(MAX_STEPS):
            score = mass = inside = curvature = 0.0
            for i in range(np.uint64(first), np.uint64(end)):
                root = roots[i]
                u, size = root * (residuals[i] - effect), counts[i] * root
                within = abs(u) < c * INSIDE
                score = add_unordered(score, size * ((u if within else copysign(c, u)) + tilt))
                mass, inside = add_unordered(mass, size), add_unordered(inside, size * within)
                curvature = add_unordered(curvature, size * within * root)
            if abs(score) <= 16 * EPS * c * mass:
                if inside == 0:
                    effect = _middle(c, first, end, residuals, roots, effect)
                break
            low, high = (effect, high) if score > 0 else (low, effect)
            goal = effect + score / curvature
            if goal == effect and abs(score) < c * inside * INSIDE:
                break
            if step >= WALK and step % 2:
                goal = _mean_between(first, end, residuals, low, high)
            if not low < goal < high:
                goal = _next_row(c, first, end, residuals, roots, effect, copysign(1.0, score))
            if not low < goal < high:
                goal = low / 2 + high / 2
            if not low < goal < high:
                break
            effect = goal
        effects[level] = effect


@helper
def _next_row(
    c: float, first: int, end: int, residuals: Floats, roots: Floats, effect: float, side: float
) -> float:
    """The nearest residual beyond a corner, on the `side` 1 or −1."""
    nearest = inf
    for i in range(np.uint64(first), np.uint64(end)):
        beyond = side * roots[i] * (residuals[i] - effect) >= c * INSIDE
        nearest = min(nearest, side * residuals[i] if beyond else inf)
    return side * nearest


@helper
def _mean_between(first: int, end: int, residuals: Floats, low: float, high: float) -> float:
    """NaN if no residual lies between."""
    total = rows = 0.0
    for i in range(first, end):
        between = low < residuals[i] < high
        total, rows = total + (residuals[i] if between else 0.0), rows + between
    return total / rows


@helper
def _middle(c: float, first: int, end: int, residuals: Floats, roots: Floats, effect: float) -> float:
    """Halfway between the nearest corners on either side."""
    low, high = -inf, inf
    for i in range(first, end):
        if residuals[i] > effect:
            high = min(high, residuals[i] - c / roots[i])
        else:
            low = max(low, residuals[i] + c / roots[i])
    return low / 2 + high / 2 if high - low < inf else effect


@kernel
def bisquare_effects(
    c: float, starts: Ints, residuals: Floats, roots: Floats, counts: Floats, effects: Floats
) -> None:
    """Minimise Σ count·ρ(root·(residual − effect)) in each level, from `effects` and from the level's rows.

    A bounded loss has a minimum near every clump of rows. A level moves to another only for a lower one.
    """
    for level in range(effects.size):
        first, end, best = starts[level], starts[level + 1], effects[level]
        least, known, trials, total = inf, inf, min(end - first, TRIALS), 0.0
        for i in range(first, end):
            total += counts[i]
        for trial in range(-1, trials):
            start = best
            if trial >= 0:
                i = first + int((trial + trial * 0.6180339887 % 1) * (end - first) / trials)
                start = residuals[i]
                if roots[i] * min(abs(start - best), abs(start - known)) < SAME_BASIN * c:
                    continue
                # From the nearest row, a descent gains less than this.
                if (
                    _loss(c, first, end, residuals, roots, counts, start)
                    > least + 0.1 * total + 0.5 * counts[i]
                ):
                    continue
            found, loss = _descent(c, first, end, residuals, roots, counts, start)
            known = found
            if loss < least - 1e-9 * total:
                known, best, least = best if trial >= 0 else found, found, loss
        effects[level] = best


@helper
def _loss(
    c: float, first: int, end: int, residuals: Floats, roots: Floats, counts: Floats, at: float
) -> float:
    loss = 0.0
    for i in range(first, end):
        loss = add_unordered(loss, counts[i] * bisquare_at(roots[i] * (residuals[i] - at), 1 / c)[0])
    return loss


@helper
def _descent(
    c: float, first: int, end: int, residuals: Floats, roots: Floats, counts: Floats, at: float
) -> tuple[float, float]:
    """The nearest minimum and its loss: Newton's step, or where that fails the safe one of reweighting."""
    least, safe = inf, at
    for _ in range(MAX_STEPS):
        loss = score = curvature = weight = 0.0
        for i in range(first, end):
            rho, psi, dpsi, ratio = bisquare_at(roots[i] * (residuals[i] - at), 1 / c)
            size = counts[i] * roots[i]
            loss, score = add_unordered(loss, counts[i] * rho), add_unordered(score, size * psi)
            curvature = add_unordered(curvature, size * roots[i] * dpsi)
            weight = add_unordered(weight, size * roots[i] * ratio)
        if loss > least * (1 + 1e-12) and at != safe:
            at = safe
            continue
        if weight == 0:
            return at, loss
        step = score / (curvature if curvature > 0.02 * weight else 0.25 * weight)
        least, safe, before, at = loss, at + score / weight, at, at + step
        if abs(step) * roots[first] <= SETTLED * c or at == before:
            break
    return at, least
