"""TRANSITIONAL"""

from phifit.data.arrays import KEY_ROLES as KEY_ROLES
from phifit.data.arrays import open_columns as open_columns
