"""The pass plugin, and the flags that load it in clang, lld and cargo."""
