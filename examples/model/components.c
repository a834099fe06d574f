// Union-find, by size and with path halving.
#include "bench.h"

static uint32_t pairs[N][2], up[N], size[N];

static uint32_t root(uint32_t *up, uint32_t at) {
  while (up[at] != at) at = up[at] = up[up[at]];
  return at;
}

HOT uint32_t join(uint32_t (*pair)[2], uint32_t *up, uint32_t *size) {
  uint32_t joined = 0;
  EACH(i, N) {
    uint32_t a = root(up, pair[i][0]), b = root(up, pair[i][1]);
    if (a == b) continue;
    if (size[a] < size[b]) up[a] = b, size[b] += size[a];
    else up[b] = a, size[a] += size[b];
    joined++;
  }
  return joined;
}

static void prepare(void) { EACH(i, N) pairs[i][0] = below(N), pairs[i][1] = below(N); }

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(round, 3) {
    EACH(i, N) up[i] = i, size[i] = 1;
    sum += join(pairs, up, size);
  }
  return sum;
}
