from phifit.results.load import load as load  # TRANSITIONAL
