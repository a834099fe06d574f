// Binary search of an array far larger than the caches. A guess starts the next load.
#include "bench.h"

enum { LENGTH = 1 << 24 };
static uint32_t sorted[LENGTH], wanted[N / 8];

HOT uint32_t rank(const uint32_t *sorted, uint32_t key) {
  uint32_t low = 0, high = LENGTH;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (sorted[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

static void prepare(void) {
  EACH(i, LENGTH) sorted[i] = 3 * i;
  EACH(i, N / 8) wanted[i] = below(3 * LENGTH);
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(i, N / 8) sum += rank(sorted, (wanted[i] + sum) % (3 * LENGTH));
  return sum;
}
