"""Equations that are not linear in their parameters: their derivatives, and the search for their optimum."""
