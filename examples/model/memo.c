// A direct-mapped cache: a hit counts, and a miss takes the line.
#include "bench.h"

enum { LINES = 1 << 10 };
static struct Line { uint32_t key, hits; } lines[LINES];
static uint32_t keys[N];

HOT uint32_t replay(const uint32_t *key, struct Line *lines) {
  uint32_t misses = 0;
  EACH(i, N) {
    struct Line *line = &lines[key[i] * 2654435761u >> 22];
    if (line->key == key[i]) line->hits++;
    else line->key = key[i], line->hits = 0, misses++;
  }
  return misses;
}

static void prepare(void) { EACH(i, N) keys[i] = below(2 * LINES); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 8) sum += replay(keys, lines);
  return sum;
}
