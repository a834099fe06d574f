// One condition is tested twice, and the second branch has to stay.
#include "bench.h"

static uint32_t amounts[N], ledger[2][256], logged;

HOT void note(uint32_t amount) { logged += amount; }

HOT void book(const uint32_t *amount, uint32_t *debit, uint32_t *credit) {
  EACH(i, N) {
    uint32_t each = amount[i];
    if (each & 512) debit[each & 255] += each / 3, credit[each >> 24] ^= i;
    else credit[each & 255] -= each;
    debit[i & 255] ^= each;
    if (amount[i] & 512) note(each);
  }
}

static void prepare(void) { EACH(i, N) amounts[i] = below(-1); }

static uint64_t work(void) {
  EACH(round, 6) book(amounts, ledger[0], ledger[1]);
  return logged + ledger[0][3] + ledger[1][4];
}
