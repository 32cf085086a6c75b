"""Dask collections as sources."""
