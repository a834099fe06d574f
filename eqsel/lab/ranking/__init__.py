"""Test CPU models against the back end."""
