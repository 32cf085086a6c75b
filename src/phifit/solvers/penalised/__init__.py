"""Penalties and constraints: stating them in the working basis, and least squares under them."""
