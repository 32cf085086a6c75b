"""Gram matrices: their factorisation, rank and whitening."""
