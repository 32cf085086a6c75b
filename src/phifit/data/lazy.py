"""TRANSITIONAL"""

from phifit.data.joining import joined as joined
