// Depth-first search of a small graph, which stays in the first cache.
#include "bench.h"

enum { NODES = 2048, GRAPHS = 64 };
static uint16_t edges[GRAPHS][NODES][3], stack[NODES + 1];
static uint8_t seen[NODES];

HOT uint32_t fill(uint16_t (*edge)[3], uint8_t *seen, uint16_t *stack) {
  uint32_t top = 1, visited = 0;
  while (top) {
    uint32_t from = stack[--top];
    visited++;
    EACH(k, 3) if (!seen[edge[from][k]]) seen[edge[from][k]] = 1, stack[top++] = edge[from][k];
  }
  return visited;
}

static void prepare(void) { EACH(g, GRAPHS) EACH(i, NODES) EACH(k, 3) edges[g][i][k] = below(NODES); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(g, 4 * GRAPHS) {
    memset(seen, 0, sizeof seen), seen[stack[0] = g] = 1;
    sum += fill(edges[g % GRAPHS], seen, stack);
  }
  return sum;
}
