// Breadth-first search. Each test reads the table that the arm writes.
#include "bench.h"

static uint32_t edges[N][4], level[N], queue[N];

HOT uint32_t search(uint32_t (*edge)[4], uint32_t *level, uint32_t *queue) {
  uint32_t end = 1;
  for (uint32_t next = 0; next < end; next++)
    EACH(k, 4) {
      uint32_t to = edge[queue[next]][k];
      if (!level[to]) level[to] = level[queue[next]] + 1, queue[end++] = to;
    }
  return end;
}

static void prepare(void) { EACH(i, N) EACH(k, 4) edges[i][k] = below(N); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(start, 4) {
    memset(level, 0, sizeof level), level[start] = 1, queue[0] = start;
    sum += search(edges, level, queue) + level[99];
  }
  return sum;
}
