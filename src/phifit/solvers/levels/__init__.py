"""Robust and quantile fits with a category of very many levels, in time that is linear in them."""
