// Fill a knapsack by dynamic programming, and note each choice.
#include "bench.h"

enum { ITEMS = 256, ROOM = 4096 };
static uint32_t weights[ITEMS], prices[ITEMS], best[ROOM];
static uint8_t last[ROOM];

HOT void fill(uint32_t weight, uint32_t price, uint8_t item, uint32_t *best, uint8_t *last) {
  for (uint32_t room = ROOM - 1; room >= weight; room--)
    if (best[room - weight] + price > best[room]) best[room] = best[room - weight] + price, last[room] = item;
}

static void prepare(void) { EACH(i, ITEMS) weights[i] = 1 + below(300), prices[i] = weights[i] * (100 + i) + below(999); }

static uint64_t work(void) {
  memset(best, 0, sizeof best);
  EACH(i, ITEMS) fill(weights[i], prices[i], i, best, last);
  return best[ROOM - 1] + last[999];
}
