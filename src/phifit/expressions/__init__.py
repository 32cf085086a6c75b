"""Arithmetic as data: its grammar, its tree and its values."""
