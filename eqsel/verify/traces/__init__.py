"""Proofs about memory: on each path, compare the accesses that two pieces of code make."""
