"""Derive CPU models from LLVM."""
