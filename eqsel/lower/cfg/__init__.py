"""Edits to a function's blocks, with its loops kept current."""
