"""Values and exact derivatives on rows in memory, and the compiled descent."""
