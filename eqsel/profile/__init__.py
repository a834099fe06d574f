"""Predictability profiles: instrument a module, and read what it wrote."""
