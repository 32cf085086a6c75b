"""A fitted model as an equation."""
