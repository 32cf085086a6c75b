"""Features: a chunk of inputs in, columns of the design matrix out."""
