"""Reduce, generalize and print a true rewrite."""
