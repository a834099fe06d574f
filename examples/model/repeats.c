// Find repeats in a text with a hash table, as a fast compressor does.
#include "bench.h"

static uint8_t text[8 * N + 8];
static uint32_t latest[4096];

HOT uint64_t scan(const uint8_t *text, uint32_t *latest) {
  uint64_t cost = 0;
  for (uint32_t at = 0, word, earlier; at < 8 * N;) {
    memcpy(&word, text + at, 4);
    uint32_t *slot = &latest[word * 2654435761u >> 20], from = *slot;
    memcpy(&earlier, text + from, 4), *slot = at;
    if (earlier == word) cost += (at - from) % 7, at += 4;
    else cost += text[at], at++;
  }
  return cost;
}

static void prepare(void) { EACH(i, 8 * N) text[i] = below(11); }

static uint64_t work(void) { return scan(text, latest); }
