"""The output of `eqsel compare`."""
