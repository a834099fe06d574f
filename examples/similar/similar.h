#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint32_t *items;  // in order, and each once
  size_t size;
} Set;

// The hashes of every three words in a row.
Set phrases_of(const char *path);

// Takes over `items`.
Set set_of(uint32_t *items, size_t size);
size_t count_shared(Set a, Set b);

// As realloc, but it ends the program if there is no memory.
void *resized(void *memory, size_t bytes);
