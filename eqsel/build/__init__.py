"""eqsel inside a compiler's commands."""
