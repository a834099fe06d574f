"""Smaller problems that stand for a slice: by case, by lane and by width."""
