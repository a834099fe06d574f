#include "similar.h"
#include <stdlib.h>
#include <string.h>

static void merge_sort(uint32_t *items, size_t size, uint32_t *spare) {
  if (size < 2)
    return;
  size_t half = size / 2, left = 0, right = half, out = 0;
  merge_sort(items, half, spare);
  merge_sort(items + half, size - half, spare);
  memcpy(spare, items, half * sizeof *items);
  while (left < half && right < size) {
    if (items[right] < spare[left])
      items[out++] = items[right++];
    else
      items[out++] = spare[left++];
  }
  memcpy(items + out, spare + left, (half - left) * sizeof *items);
}

Set set_of(uint32_t *items, size_t size) {
  uint32_t *spare = resized(NULL, size * sizeof *items);
  merge_sort(items, size, spare);
  free(spare);
  size_t kept = 0;
  for (size_t i = 0; i < size; i++)
    if (!kept || items[i] != items[kept - 1])
      items[kept++] = items[i];
  return (Set){items, kept};
}

size_t count_shared(Set a, Set b) {
  size_t shared = 0, i = 0, j = 0;
  while (i < a.size && j < b.size) {
    if (a.items[i] < b.items[j])
      i++;
    else if (b.items[j] < a.items[i])
      j++;
    else
      shared++, i++, j++;
  }
  return shared;
}
