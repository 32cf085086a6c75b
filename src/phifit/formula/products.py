from phifit.design.products import width_of as width_of  # TRANSITIONAL
