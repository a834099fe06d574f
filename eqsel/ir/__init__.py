"""LLVM modules as editable text, and their pure instructions as typed terms."""
