/* clang chooses the divisor and then divides. Two divides by constants need no divide at all. */
unsigned scale(int wide, unsigned n) { return n / (wide ? 1000u : 1024u); }
