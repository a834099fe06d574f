"""Exact extraction, as an integer linear program."""
