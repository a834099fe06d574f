"""Read, parse and print LLVM's text. No other code looks at it."""
