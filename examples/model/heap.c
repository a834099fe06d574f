// Replace the top of a binary heap, again and again.
#include "bench.h"

enum { SIZE = 1023 };
static struct Task { uint32_t due, owner; } heap[SIZE + 2];
static uint32_t delays[N];

HOT void sink(struct Task *heap, struct Task task) {
  uint32_t at = 0;
  for (uint32_t child = 1; child < SIZE; at = child, child = 2 * at + 1) {
    if (heap[child + 1].due < heap[child].due) child++;
    if (task.due <= heap[child].due) break;
    heap[at] = heap[child];
  }
  heap[at] = task;
}

static void prepare(void) { EACH(i, N) delays[i] = below(100000); }

static uint64_t work(void) {
  EACH(i, N) sink(heap, (struct Task){heap[0].due + delays[i], i});
  return heap[0].owner;
}
