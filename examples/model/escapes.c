// Undo backslash escapes. Where the next byte lies depends on this one.
#include "bench.h"

static char text[8 * N + 2], plain[8 * N];

HOT uint32_t unescape(const char *at, const char *end, char *out) {
  char *start = out;
  while (at < end)
    if (*at == '\\') *out++ = at[1] == 'n' ? '\n' : at[1], at += 2;
    else *out++ = *at++;
  return out - start;
}

static void prepare(void) { EACH(i, 8 * N) text[i] = below(25) ? 'k' + below(4) : '\\'; }

static uint64_t work(void) { return unescape(text, text + 8 * N, plain) + unescape(text, text + 8 * N, plain) + plain[77]; }
