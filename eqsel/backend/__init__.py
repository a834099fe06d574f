"""Compile with LLVM's code generator, and measure the result."""
