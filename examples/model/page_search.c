// Binary search within pages, through a table of offsets, as a B-tree does.
#include "bench.h"

enum { PAGES = 512, CELLS = 200 };
static struct Page { uint16_t offsets[CELLS]; uint8_t bytes[CELLS * 16]; } pages[PAGES];
static uint32_t wanted[N / 2];

HOT int place_in(const struct Page *page, uint32_t key) {
  int low = 0, high = CELLS - 1;
  while (low <= high) {
    int middle = (low + high) / 2;
    const uint8_t *cell = page->bytes + __builtin_bswap16(page->offsets[middle]);
    uint32_t found;
    memcpy(&found, cell + cell[0], 4);
    if (found == key) return middle;
    if (found < key) low = middle + 1;
    else high = middle - 1;
  }
  return low;
}

static void prepare(void) {
  EACH(p, PAGES) EACH(i, CELLS) {
    uint32_t offset = (i * 77 + p) % CELLS * 16, key = i * 1000 + below(1000);
    pages[p].offsets[i] = __builtin_bswap16(offset), pages[p].bytes[offset] = 1 + below(9);
    memcpy(pages[p].bytes + offset + pages[p].bytes[offset], &key, 4);
  }
  EACH(i, N / 2) wanted[i] = below(CELLS * 1000);
}

static uint64_t work(void) {
  uint64_t sum = 0;
  EACH(i, N / 2) sum += place_in(&pages[(sum + wanted[i]) % PAGES], wanted[i]);
  return sum;
}
