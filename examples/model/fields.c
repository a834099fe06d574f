// Split comma-separated text, in which quotes hide commas.
#include "bench.h"

static char text[8 * N];
static uint32_t starts[8 * N];

HOT uint32_t split(const char *text, uint32_t *start) {
  uint32_t count = 0, is_quoted = 0;
  EACH(i, 8 * N)
    if (text[i] == '"') is_quoted ^= 1;
    else if (text[i] == ',' && !is_quoted) start[count++] = i + 1;
  return count;
}

static void prepare(void) { EACH(i, 8 * N) text[i] = "abcdefghijklmno,,,,\""[below(20)]; }

static uint64_t work(void) { return split(text, starts) + starts[999]; }
