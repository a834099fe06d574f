// Many short walks down small trees. Each has a long chain, but they overlap.
#include "bench.h"

static struct Fork { float limit; uint8_t axis; uint16_t next[2]; } forks[8][32];
static float points[N / 8][8];

HOT uint64_t classify(struct Fork (*trees)[32], float (*point)[8]) {
  uint64_t sum = 0;
  EACH(i, N / 8) EACH(t, 8) {
    uint32_t at = 1;
    while (at < 32) at = trees[t][at].next[point[i][trees[t][at].axis] * 0.5f < trees[t][at].limit];
    sum += at;
  }
  return sum;
}

static void prepare(void) {
  EACH(t, 8) EACH(i, 32) forks[t][i] = (struct Fork){below(2) ? 8 : 42, below(8), {2 * i, 2 * i + 1}};
  EACH(i, N / 8) EACH(k, 8) points[i][k] = below(100);
}

static uint64_t work(void) { return classify(forks, points) + classify(forks, points); }
