"""Acyclic stretches of control flow, with their loads and stores, as terms."""
