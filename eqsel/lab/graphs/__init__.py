"""E-graphs as people who experiment see them: in Python, in files and in drawings."""
