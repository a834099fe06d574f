"""An equality-saturation optimizer for selects in LLVM IR."""
