// Short independent loops whose select lies on the chain, and is seldom taken.
#include "bench.h"

static uint32_t starts[N], steps[256];

HOT uint32_t advance(const uint32_t *step, uint32_t at, uint32_t limit) {
#pragma nounroll
  EACH(i, 4) {
    uint32_t next = at * 5 + i, risk = step[step[step[next & 255] & 255] & 255];
    at = risk < limit ? next + 77 : next;
  }
  return at;
}

static void prepare(void) {
  EACH(i, 256) steps[i] = i * 181 + 7 & 255;
  EACH(i, N) starts[i] = below(-1);
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 2) EACH(i, N) sum += advance(steps, starts[i], 40 + round);
  return sum;
}
