"""Refinement proofs: may one term, or one function, stand in for another?"""
