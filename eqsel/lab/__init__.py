"""Experiments on eqsel itself: comparing, calibrating and discovering."""
