"""What each operator computes, written once for constants, samples and proofs."""
