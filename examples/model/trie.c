// Insert numbers into a trie of two bits a level.
#include "bench.h"

static uint32_t children[8 * N][4], keys[N / 2];

HOT uint32_t insert_all(const uint32_t *key, uint32_t (*child)[4]) {
  uint32_t used = 1;
  EACH(i, N / 2) {
    uint32_t at = 0;
#pragma nounroll
    for (uint32_t shift = 0; shift < 20; shift += 2) {
      uint32_t *link = &child[at][key[i] >> shift & 3];
      if (!*link) *link = used++;
      at = *link;
    }
  }
  return used;
}

static void prepare(void) { EACH(i, N / 2) keys[i] = below(1 << 20); }

static uint64_t work(void) { return memset(children, 0, sizeof children / 4), insert_all(keys, children); }
