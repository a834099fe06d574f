// A greedy matching: an edge is taken if both of its ends are free.
#include "bench.h"

static uint32_t edges[N][2], mate[N];

HOT uint32_t match(uint32_t (*edge)[2], uint32_t *mate) {
  uint32_t count = 0;
  EACH(i, N) {
    uint32_t a = edge[i][0], b = edge[i][1];
    if (!mate[a] && !mate[b]) mate[a] = b + 1, mate[b] = a + 1, count++;
  }
  return count;
}

static void prepare(void) { EACH(i, N) edges[i][0] = below(N), edges[i][1] = below(N); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 8) memset(mate, 0, sizeof mate), sum += match(edges, mate);
  return sum;
}
