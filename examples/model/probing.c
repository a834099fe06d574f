// Count keys in a table with linear probing.
#include "bench.h"

static struct Entry { uint32_t key, count; } table[N];
static uint32_t keys[N];

HOT uint32_t tally(const uint32_t *key, struct Entry *table) {
  uint32_t used = 0;
  EACH(i, N) {
    uint32_t at = key[i] * 2654435761u >> 15;
    while (table[at].key && table[at].key != key[i]) at = (at + 1) % N;
    if (!table[at].key) table[at].key = key[i], used++;
    table[at].count++;
  }
  return used;
}

static void prepare(void) { EACH(i, N) keys[i] = (below(N) + 1) * 40503 ^ 77; }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 4) memset(table, 0, sizeof table), sum += tally(keys, table);
  return sum;
}
