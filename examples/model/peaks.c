// Keep the greatest value of each of a few groups. Stores often meet the next loads.
#include "bench.h"

static uint32_t samples[N], greatest[16], when[16];

HOT void follow(const uint32_t *sample, uint32_t *greatest, uint32_t *when) {
  EACH(i, N) {
    uint32_t group = sample[i] & 15, level = sample[i] / 16 + 40 * i;
    if (level > greatest[group]) greatest[group] = level, when[group] = i;
  }
}

static void prepare(void) { EACH(i, N) samples[i] = below(1 << 17); }

static uint64_t work(void) {
  EACH(round, 8) memset(greatest, 0, sizeof greatest), follow(samples, greatest, when);
  return when[3];
}
