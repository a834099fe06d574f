"""Find rules that are missing."""
