"""The folder that `eqsel mine` writes."""
