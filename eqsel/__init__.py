"""An equality-saturation optimizer for selects in LLVM IR."""

__version__ = "0.1.0"
