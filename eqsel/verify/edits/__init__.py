"""The proof that a function as it is written refines the function as it was read."""
