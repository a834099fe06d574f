"""Control and data flow within a function."""
