// Hash each word of a text, in which spaces may come in a row.
#include "bench.h"

static unsigned char text[8 * N + 1];
static uint32_t hashes[8 * N];

HOT uint32_t hash_words(const unsigned char *at, uint32_t *out) {
  uint32_t count = 0;
  for (; *at; at++) {
    uint32_t hash = 5381;
    while (*at > ' ') hash = hash * 33 ^ *at++;
    out[count++] = hash;
  }
  return count;
}

static void prepare(void) {
  EACH(i, 8 * N) text[i] = below(4) && i < 8 * N - 1 ? 'a' + below(26) : ' ';
}

static uint64_t work(void) { return hash_words(text, hashes) + hashes[999]; }
