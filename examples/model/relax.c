// Bellman and Ford's shortest paths, over a list of edges.
#include "bench.h"

enum { NODES = N / 4 };
static struct Edge { uint32_t from, to, length; } edges[N];
static uint32_t distance[NODES], parent[NODES];

HOT void relax(const struct Edge *edge, uint32_t *distance, uint32_t *parent) {
  for (const struct Edge *end = edge + N; edge < end; edge++) {
    uint32_t through = distance[edge->from] + edge->length;
    if (through < distance[edge->to]) distance[edge->to] = through, parent[edge->to] = edge->from;
  }
}

static void prepare(void) { EACH(i, N) edges[i] = (struct Edge){below(NODES), below(NODES), below(999)}; }

static uint64_t work(void) {
  EACH(round, 4) {
    EACH(i, NODES) distance[i] = i * 2654435761u >> 16;
    EACH(pass, 3) relax(edges, distance, parent);
  }
  return distance[5] + parent[7];
}
