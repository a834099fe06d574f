// Sums over ranges of a segment tree.
#include "bench.h"

enum { LEAVES = 1 << 12 };
static uint32_t tree[2 * LEAVES], ends[N / 2][2];

HOT uint32_t total(const uint32_t *tree, uint32_t low, uint32_t high) {
  uint32_t sum = 0;
  for (low += LEAVES, high += LEAVES; low < high; low /= 2, high /= 2) {
    if (low & 1) sum += tree[low++];
    if (high & 1) sum += tree[--high];
  }
  return sum;
}

static void prepare(void) {
  EACH(i, 2 * LEAVES) tree[i] = below(999);
  EACH(i, N / 2) ends[i][0] = below(LEAVES / 2), ends[i][1] = LEAVES / 2 + below(LEAVES / 2);
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(i, N / 2) sum += total(tree, ends[i][0], ends[i][1]);
  return sum;
}
