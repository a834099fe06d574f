// A comparator that is called through a pointer. Its caller tests the same thing again.
#include "bench.h"

static struct Row { uint32_t kind, key, note; } rows[N], sorted[N];

HOT int compare(const void *first, const void *second) {
  const struct Row *a = first, *b = second;
  if (a->key > b->key) return a->kind ? 1 : 2;
  if (a->key < b->key) return b->kind ? -1 : -2;
  return a->note - b->note;
}

HOT uint32_t place_of(const struct Row *row, const struct Row *sorted, int (*compare)(const void *, const void *)) {
  uint32_t low = 0, high = 4096;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (compare(sorted + middle, row) < 0) low = middle + 1, __builtin_prefetch(sorted + (low + high) / 2);
    else high = middle;
  }
  return low;
}

int (*chosen)(const void *, const void *) = compare;

static void prepare(void) { EACH(i, N) rows[i] = (struct Row){1, below(1 << 20), i}, sorted[i] = (struct Row){1, i << 8, i}; }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(i, N / 2) sum += place_of(rows + i, sorted, chosen);
  return sum;
}
