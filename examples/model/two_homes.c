// Look keys up in a large cuckoo table, where the second place is a second cache miss.
#include "bench.h"

enum { PLACES = 1 << 22 };
static struct Entry { uint32_t key, value; } table[PLACES];
static uint32_t keys[N];

static uint32_t home(uint32_t key, uint32_t salt) { return key * salt >> 10; }

HOT uint64_t find_all(const uint32_t *key, const struct Entry *table) {
  uint64_t sum = 0;
  EACH(i, N) {
    const struct Entry *entry = &table[home(key[i], 2654435761u)];
    if (entry->key != key[i]) entry = &table[home(key[i], 2246822519u)];
    if (entry->key == key[i]) sum += entry->value;
  }
  return sum;
}

static void prepare(void) {
  EACH(i, N) keys[i] = below(-1), table[home(keys[i], below(4) ? 2654435761u : 2246822519u)] = (struct Entry){keys[i], i};
}

static uint64_t work(void) { return find_all(keys, table) + find_all(keys, table); }
