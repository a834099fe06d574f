"""Load terms and rules into egglog, saturate within bounds, and read a snapshot back."""
