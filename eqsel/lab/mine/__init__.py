"""What LLVM misses in some code, as minimal pairs of @src and @tgt."""
