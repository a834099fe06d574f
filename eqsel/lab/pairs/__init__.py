"""Rules to and from the `@src` and `@tgt` pairs that Alive2 checks."""
