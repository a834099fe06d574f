"""CPU models, as data, and the one cost function."""
