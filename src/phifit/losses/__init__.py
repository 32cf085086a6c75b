"""The losses, one a file. Each owns its value, its solver and its standard errors."""
