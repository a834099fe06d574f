// Independent look-ups in a binary tree that outgrows the second cache.
#include "bench.h"

static struct Node { uint64_t key, value; struct Node *less, *more; } nodes[2 * N], *top;
static uint32_t wanted[N / 4];

HOT uint64_t find(const struct Node *node, uint64_t key) {
  uint64_t below_it = 0;
  while (node)
    if (key < node->key) node = node->less;
    else below_it = node->value, node = node->more;
  return below_it;
}

static void prepare(void) {
  EACH(i, 2 * N) {
    struct Node **link = &top;
    for (nodes[i].key = below(-1), nodes[i].value = i; *link;) link = nodes[i].key < (*link)->key ? &(*link)->less : &(*link)->more;
    *link = nodes + i;
  }
  EACH(i, N / 4) wanted[i] = below(-1);
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(i, N / 4) sum += find(top, wanted[i]);
  return sum;
}
