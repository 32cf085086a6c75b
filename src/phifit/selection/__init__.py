"""Cross-validation and "auto"."""
