"""Sources of row blocks: arrays, frames, files and Dask."""
