from phifit.bases.base import Factor as Factor  # TRANSITIONAL
from phifit.bases.registry import read_factor as read_factor
