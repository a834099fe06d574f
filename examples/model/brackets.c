// Match brackets with a stack.
#include "bench.h"

static char text[8 * N];
static uint32_t stack[8 * N], partner[8 * N];

HOT uint32_t pair_up(const char *text, uint32_t *stack, uint32_t *partner) {
  uint32_t depth = 0;
  EACH(i, 8 * N)
    if (text[i] == '(') stack[depth++] = i;
    else if (text[i] == ')' && depth) partner[i] = stack[--depth];
  return depth;
}

static void prepare(void) { EACH(i, 8 * N) text[i] = "(()xx)xx"[below(8)]; }

static uint64_t work(void) { return pair_up(text, stack, partner) + partner[1234]; }
