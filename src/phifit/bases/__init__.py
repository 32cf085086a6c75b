"""The families of columns that a term can ask for."""
