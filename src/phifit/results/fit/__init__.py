"""One fit with coefficients."""

from phifit.results.fit.core import Training as Training
from phifit.results.fit.result import Fit as Fit
