/* clang keeps the select. An add and a mask do the same. */
unsigned pad(unsigned size) { return size & 7 ? (size | 7) + 1 : size; }
