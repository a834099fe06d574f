// A count-min sketch that raises only its least counters.
#include "bench.h"

static uint32_t keys[N], counters[2][4096];

HOT void add_all(const uint32_t *key, uint32_t *first, uint32_t *second) {
  EACH(i, N) {
    uint32_t *a = &first[key[i] % 4096], *b = &second[key[i] >> 20], least = *a < *b ? *a : *b;
    if (*a == least) ++*a;
    if (*b == least) ++*b;
  }
}

static void prepare(void) { EACH(i, N) keys[i] = below(-1); }

static uint64_t work(void) {
  EACH(round, 6) add_all(keys, counters[0], counters[1]);
  return counters[0][9] + counters[1][9];
}
