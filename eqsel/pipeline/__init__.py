"""One module through all the steps."""
