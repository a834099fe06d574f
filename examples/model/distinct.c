// Keep the first of each value, with a bit for each that was seen.
#include "bench.h"

static uint32_t values[N], kept[N];
static uint64_t bits[N / 64];

HOT uint32_t first_of_each(const uint32_t *value, uint64_t *bits, uint32_t *kept) {
  uint32_t count = 0;
  EACH(i, N) {
    uint64_t bit = 1ull << value[i] % 64;
    if (!(bits[value[i] / 64] & bit)) bits[value[i] / 64] |= bit, kept[count++] = value[i];
  }
  return count;
}

static void prepare(void) { EACH(i, N) values[i] = below(N / 2); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 8) memset(bits, 0, sizeof bits), sum += first_of_each(values, bits, kept);
  return sum;
}
