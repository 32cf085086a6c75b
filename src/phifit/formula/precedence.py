from phifit.design.precedence import precedence as precedence  # TRANSITIONAL
