"""Choosing whatever of a kernel fit is "auto".

1. Sites that stand out from their neighbours are set aside, so that no outlier narrows a bandwidth.
2. `kernel="auto"` takes the kernel and a bandwidth per input from the marginal likelihood. A named kernel
   takes its one bandwidth from the leave-one-out error.
3. Least squares then counts the outliers as noise. Another loss takes the strength at which it acts as that
   least-squares fit does; an asymmetric one first repeats step 2 on its working responses.
"""

from dataclasses import replace
from math import exp, inf, isclose, log
from typing import NamedTuple

import numpy as np

from phifit.arrays import Floats, Mask
from phifit.bases.kernel import Kernel, common_bandwidth
from phifit.inference.kernel.held_out import HeldOut
from phifit.inference.kernel.kriging import DENSE_SITES, Deleted, isolated_readings, typical_size
from phifit.inference.kernel.sites import Sites
from phifit.rows.sample import Sample
from phifit.solvers.kernel.problem import SHARE_OF_NOISE, TOLERANCE, KernelProblem
from phifit.tuning.kernel.clumps import merge_clumps
from phifit.tuning.kernel.leave_one_out import tune
from phifit.tuning.kernel.likelihood import PILOT, RIDGES, Likelihood, Process, Setting, patches_of
from phifit.tuning.record import Curve, Selection

#: Each kernel, with the log likelihood that it must gain: where the data cannot tell, the smoother is taken.
CANDIDATES = {"rbf": 0.0, "matern1.5": 1.0, "laplacian": 2.0}
#: A loss that resists outliers may meet many, which a pilot that they have spoilt shows only in part.
ROBUST_PILOTS = 3
WORKING_ROUNDS = 2
#: Above this ridge the signal is weak, and leaving out one of so many sites may show more of it than the
#: patches do. If those gain less log likelihood than the last over a constant, they have shown nothing.
NOISY, MANY_SITES, EVIDENCE = 0.3, 4_000, 10.0
#: A ridge below this share of the held-out variance would change no prediction, but slow the iteration.
LEAST_NOISE = 0.03

_Found = tuple[Process, Selection]


class Choice(NamedTuple):
    """The problem as chosen, and its sites.

    Attributes:
        ridge: That of the least-squares fit to the sites that are no outliers.
        optimism: The factor by which the choices have made held-out errors too small.
        held: Held-out residuals, where the choice has given them.
    """

    problem: KernelProblem
    sites: Sites
    selection: Selection
    ridge: float
    optimism: float
    held: HeldOut | None


def choose(problem: KernelProblem, points: Sample, tuned: tuple[str, ...]) -> Choice:
    """`tuned` names what is to be chosen, of "kernel", "bandwidth" and "strength"."""
    loss, sites = problem.loss, Sites.of(points, problem.seed)
    search = _Search(problem, sites, tuned)
    found, selection = search.run()
    # Clumps that were cut too fine still share their noise with their neighbours.
    while (merged := search.merged()) is not None:
        search = _Search(problem, sites := merged, tuned)
        found, selection = search.run()
    # Skewed rows move a site's mean off the loss's own centre.
    working = loss.level != 0.5 or (not loss.quadratic and 2 * sites.size <= np.unique(points.y).size)
    for _ in range(WORKING_ROUNDS * working):
        search.work(found)
        found, selection = search.run()
    patches, deleted = search.patches, search.deleted(found)
    scores = np.concatenate([d.scores(p, found.ridge) for p, d in zip(patches, deleted, strict=True)])
    trusted = np.concatenate(search.trusted)
    amplitude = float(np.square(scores[trusted]).mean())
    held = [HeldOut(p, d.of_rows, d.variances) for p, d in zip(patches, deleted, strict=True)]
    strength = problem.strength
    if "strength" in tuned:
        strength = _strength(problem, HeldOut.joined(held), trusted, found.ridge, amplitude)
    # The clusters have the data's own density, so where there are any they show the noise best.
    noise = typical_size(np.concatenate([one.residuals for one in deleted[1:] or deleted]))
    if "strength" in tuned and loss.quadratic and sites.size > DENSE_SITES and amplitude:
        unit = float(np.median(sites.weights)) / problem.rows.totals.total_weight
        strength = max(strength, LEAST_NOISE * noise**2 / amplitude * unit)
    tolerance = max(TOLERANCE, SHARE_OF_NOISE * noise / problem.spread)
    problem = replace(
        problem,
        kernel=found.kernel,
        inputs=replace(problem.inputs, scale=problem.inputs.scale * found.factors),
        strength=strength,
        tolerance=tolerance,
        noise=noise**2 / amplitude if noise and amplitude else None,
    )
    scaled, own = sites.scaled(found.factors), None
    same = trusted.all() and isclose(problem.ridge, found.ridge)
    if len(patches) == 1 and (same or not loss.quadratic):
        own = held[0]._replace(sites=scaled)
    selection = replace(selection, curves=tuple(_in_terms_of(problem, one) for one in selection.curves))
    # Each setting that was fitted to the sites gains them about one unit of log likelihood.
    settings = 2 + ("kernel" in tuned) * (np.count_nonzero(found.factors > 0.1) - 1)
    optimism = exp(min(settings / max(float((sites.weights / sites.removed).sum()), 1.0), 0.5))
    return Choice(problem, scaled, selection, found.ridge, optimism, own)


def _in_terms_of(problem: KernelProblem, curve: Curve) -> Curve:
    """The curve with the problem's own strengths: it was made for least squares on the trusted sites."""
    if curve.kind != "strength":
        return curve
    ratio = 1.0 if problem.loss.quadratic else problem.strength / curve.chosen
    return replace(curve, values=tuple(ratio * value for value in curve.values), chosen=problem.strength)


def _strength(problem: KernelProblem, held: HeldOut, trusted: Mask, ridge: float, amplitude: float) -> float:
    """The loss's strength, where the trusted sites suit least squares with this ridge and amplitude."""
    working, curvature = held.influence(problem)
    squares = held.sites.removed * np.square(held.sites.means(working)) / (amplitude or np.inf)
    if problem.loss.bounded_score:
        # A row may then move the curve as far as a residual of the usual size would under least squares.
        ridge = max(ridge, np.average(squares, weights=held.sites.weights / held.sites.removed))
    else:
        ridge += squares[~trusted].sum() / trusted.size
    return min(float(curvature * ridge / problem.rows.totals.total_weight), 1e100)


class _Search:
    """The patches, and which of their sites are trusted."""

    def __init__(self, problem: KernelProblem, sites: Sites, tuned: tuple[str, ...]) -> None:
        self.problem, self.sites, self.tuned = problem, sites, tuned
        self.robust = problem.loss.bounded_score
        self.index = patches_of(sites)
        self.patches = [sites.take(index) for index in self.index]
        self.trusted = [~isolated_readings(patch, self.robust) for patch in self.patches]
        self.ridge = None if "strength" in tuned or not problem.loss.quadratic else problem.ridge
        self.working, self.starts = False, dict[str, Floats]()

    def run(self) -> _Found:
        for _ in range(ROBUST_PILOTS if self.robust and not self.working else 1):
            likelihood = self._likelihood(None)
            # Scanned afresh: a setting that saw nothing in the last responses lies where the slope is nil.
            earlier = [likelihood.at(PILOT, self.starts[PILOT])] if self.starts else []
            best = min([likelihood.scan(PILOT), *earlier], key=lambda one: one.cost)
            self.starts = {PILOT: best.logs}
            if self.robust or "kernel" in self.tuned:
                best = self._climbed(likelihood, PILOT)
            self.pilot = likelihood.process(best)
            if not (changed := not self.working and self._clean(best, likelihood)):
                break
        if "kernel" not in self.tuned:
            return self._by_leave_one_out(self.problem.kernel, np.ones(len(self.sites.x)))[0]
        if changed or self.ridge:
            likelihood = self._likelihood(self.ridge)
            best = self._climbed(likelihood, PILOT)
        for name in "rbf", "laplacian":
            rival = best.cost + CANDIDATES[best.name] - CANDIDATES[name]
            best = other if (other := self._climbed(likelihood, name, rival)).cost < rival else best
        if not self.working and best.name != PILOT and self._clean(best, likelihood):
            likelihood = self._likelihood(self.ridge)
            best = self._climbed(likelihood, best.name)
        curves = likelihood.curves(best, self.problem.rows.totals.total_weight, self.tuned)
        found = likelihood.process(best), Selection(curves, 0, "typical error by marginal likelihood")
        if self.working or self.sites.size <= MANY_SITES:
            return found
        flat = likelihood.at("rbf", np.append(likelihood.usual("rbf"), log(RIDGES[1])))
        if self.ridge is None and best.cost > flat.cost - EVIDENCE:
            return self._by_leave_one_out(Kernel("rbf"), common_bandwidth(self.sites.spreads)[1])[0]
        if best.ridge > NOISY:
            wider, strained = self._by_leave_one_out(*found[0][:2], quick=True)
            return found if strained else wider
        return found

    def merged(self) -> Sites | None:
        """The clumps, if the last run has taken noise that they share for detail."""
        trusted = np.ones(self.sites.size, bool)
        trusted[np.concatenate(self.index)] = np.concatenate(self.trusted)
        return merge_clumps(self.sites, trusted, self.pilot, self.problem.seed)

    def deleted(self, found: Process) -> list[Deleted]:
        return [
            Deleted.of(
                patch.scaled(found.factors), found.kernel, found.ridge, self.problem.intercept, trusted
            )
            for patch, trusted in zip(self.patches, self.trusted, strict=True)
        ]

    def work(self, found: Process) -> None:
        """Give the patches the responses to which least squares fits about what the loss fits to y."""
        deleted = self.deleted(found)
        held = [HeldOut(p, d.of_rows) for p, d in zip(self.patches, deleted, strict=True)]
        whole = HeldOut.joined(held)
        parts = np.split(
            whole.influence(self.problem).working, np.cumsum([one.residuals.size for one in held])[:-1]
        )
        self.patches = [
            p._replace(y=p.y - d.residuals + p.means(part))
            for p, d, part in zip(self.patches, deleted, parts, strict=True)
        ]
        if self.problem.loss.bounded_score:
            self.trusted = [np.ones(patch.size, bool) for patch in self.patches]
        self.working = True

    def _likelihood(self, ridge: float | None) -> Likelihood:
        return Likelihood.of(self.sites, self.patches, self.trusted, self.problem.intercept, ridge)

    def _climbed(self, likelihood: Likelihood, name: str, rival: float = inf) -> Setting:
        """From where this kernel ended last, or else from the better of the pilot's end and the usual."""
        if name not in self.starts:
            pilot, usual = self.starts[PILOT], likelihood.usual(name)
            near = pilot[:-1] + (usual - likelihood.usual(PILOT) if name == "laplacian" else log(0.5))
            ridge = max(pilot[-1], log(1e-3))
            tried = [likelihood.at(name, np.append(logs, ridge)) for logs in (near, usual)]
            self.starts[name] = min(tried, key=lambda one: one.cost).logs
        setting = likelihood.climb(name, self.starts[name], rival)
        self.starts[name] = setting.logs
        return setting

    def _clean(self, setting: Setting, likelihood: Likelihood) -> bool:
        """Trust the sites that this setting predicts. Returns whether that is a change."""
        (kernel, factors, ridge), before = likelihood.process(setting), np.concatenate(self.trusted)
        self.trusted = [
            Deleted.cleaned(
                patch.scaled(factors), kernel, ridge, self.problem.intercept, self.robust, trusted
            ).trusted
            for patch, trusted in zip(self.patches, self.trusted, strict=True)
        ]
        return not np.array_equal(before, np.concatenate(self.trusted))

    def _by_leave_one_out(self, kernel: Kernel, factors: Floats, quick: bool = False) -> tuple[_Found, bool]:
        """On the sites that are known to be trusted, and those outside the patches that are not wild."""
        sites, kept = self.sites, np.zeros(self.sites.size, bool)
        y = sites.y.copy()
        usual = np.concatenate(
            [patch.y[trusted] for patch, trusted in zip(self.patches, self.trusted, strict=True)]
        )
        if not self.working:
            kept = np.abs(y - (usual.max() + usual.min()) / 2) <= np.ptp(usual)
        for index, patch, trusted in zip(self.index, self.patches, self.trusted, strict=True):
            kept[index], y[index] = trusted, patch.y
        sites = sites._replace(y=y).take(np.flatnonzero(kept)).scaled(factors)
        tuned = tuple(
            name
            for name in ("bandwidth", "strength")
            if name in self.tuned or (name == "strength" and not self.ridge)
        )
        problem, selection, strained = tune(replace(self.problem, kernel=kernel), sites, tuned, quick)
        curves = tuple(curve for curve in selection.curves if curve.name in self.tuned)
        return (Process(problem.kernel, factors, problem.ridge), replace(selection, curves=curves)), strained
