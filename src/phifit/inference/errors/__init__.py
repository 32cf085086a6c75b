"""Covariances: which a fit may have, the sandwich and its meats, the bootstrap, and each loss's own."""
