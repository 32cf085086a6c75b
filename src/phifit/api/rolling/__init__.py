"""A fit for the window that ends at each row."""

from phifit.api.rolling.fit import fit_rolling as fit_rolling
