// Kahn's order of a graph with no cycle.
#include "bench.h"

static uint32_t edges[N][2], entering[N], waiting[N], order[N];

HOT uint32_t sort(uint32_t (*edge)[2], uint32_t *waiting, uint32_t *order) {
  uint32_t end = 0;
  EACH(i, N) if (!waiting[i]) order[end++] = i;
  for (uint32_t next = 0; next < end; next++)
    EACH(k, 2) if (!--waiting[edge[order[next]][k]]) order[end++] = edge[order[next]][k];
  return end + order[end / 2];
}

static void prepare(void) {
  EACH(i, N) EACH(k, 2) entering[edges[i][k] = i + 1 + below(5000) < N ? i + 1 + below(N - i - 1) % 5000 : N - 1]++;
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 4) memcpy(waiting, entering, sizeof waiting), sum += sort(edges, waiting, order);
  return sum;
}
