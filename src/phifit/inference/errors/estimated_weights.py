"""What it costs the coefficients that their weights were estimated: Kenward and Roger's (1997) adjustment.

To first order it costs nothing. With few rows, the fit varies more than its covariance says, and a
coefficient that rests on one end of the range has only as many degrees of freedom as the spread has there.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from phifit.arrays import Floats
from phifit.data.weighting import SpreadCurve
from phifit.expressions.weight_rule import variances
from phifit.inference.errors.known_spread import unit_root
from phifit.inference.spread_curve import satterthwaite, uncertainty
from phifit.linalg.whitening import scaled
from phifit.objective.covariance import Covariance
from phifit.objective.estimate import Estimate
from phifit.objective.problem import Problem
from phifit.rows.block import Block

#: With this many rows the adjustment is too small to see, and not worth its sweep.
PLENTY = 10_000
#: The adjustment is the first term of a series, which is not to be trusted beyond this share of the variance.
WIDEST = 0.25


def adjusted(
    errors: Covariance, curve: SpreadCurve, problem: Problem, estimate: Estimate, asked: str
) -> Covariance:
    """The errors, widened, and with each coefficient's degrees of freedom by Satterthwaite's rule."""
    rows, factor = problem.rows, estimate.factor
    if (
        errors.root is None
        or factor is None
        or problem.penalised
        or rows.totals.n > PLENTY
        or not factor.rank
    ):
        return errors
    if asked == "auto" and not problem.loss.convex and rows.weighting.cluster is None and estimate.scale:
        # A sandwich learns an end's spread from its few residuals alone, though the curve pools all of them.
        root = estimate.scale * unit_root(problem, estimate)
        errors = replace(errors, method="pooled", root=root, df=rows.totals.n - factor.rank, term_df=None)
    gram, *others = rows.sweep(partial(_grams, curve, estimate.coef))
    values, vectors = np.linalg.eigh(factor.whiten.T @ gram @ factor.whiten)
    whiten = factor.whiten @ vectors / np.sqrt(values)
    squares, *firsts = (whiten.T @ each @ whiten for each in others)
    values, vectors = np.linalg.eigh(squares - sum(first @ first for first in firsts))
    widening = vectors * (np.sqrt(1 + 2 * values.clip(0, WIDEST)) - 1) @ vectors.T
    root = errors.root + whiten @ widening @ (whiten.T @ gram @ errors.root)
    terms = rows.basis.user_directions(whiten)
    terms /= np.hypot.reduce(terms, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    variation = np.square((terms @ np.array(firsts) * terms).sum(axis=2)).sum(axis=0)
    df = errors.df if errors.term_df is None else errors.term_df
    return replace(errors, root=root, term_df=np.minimum(df, satterthwaite(variation)))


def _grams(curve: SpreadCurve, coef: Floats, block: Block) -> Floats:
    """ΦᵀWΦ; then with W times the variance of each row's log weight, and times each of its three parts."""
    fitted = block.design.response(block.chunk).ravel() - block.residuals(coef)
    weights, parts = scaled(1 / variances(curve, fitted), block.counts), uncertainty(curve, fitted)
    factors = 1.0, np.square(parts).sum(axis=0), *parts
    return np.array([block.gram(weights * each)[: block.width, : block.width] for each in factors])
