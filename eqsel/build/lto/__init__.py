"""Optimize at link time, with lld."""
