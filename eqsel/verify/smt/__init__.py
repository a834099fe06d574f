"""Formulas, and the solver that settles them."""
