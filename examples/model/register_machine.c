// An interpreter whose jumps depend on its data. Its dispatch then mispredicts too.
#include "bench.h"

static struct Op { uint8_t code, a, b, target; } program[64];
static uint32_t inputs[N];

HOT uint32_t interpret(const struct Op *program, const uint32_t *input, uint32_t *r) {
  for (const struct Op *op = program;;) switch (op->code) {
    case 0: r[op->a] = *input++, op++; break;
    case 1: r[op->a] += r[op->b], op++; break;
    case 2: r[op->a] ^= r[op->b] << 3, op++; break;
    case 3: r[op->a] = r[op->a] * 31 + op->b, op++; break;
    case 4: r[op->a] = r[op->b] / 7, op++; break;
    case 5: if (r[op->a] < r[op->b]) op = program + op->target, r[7]++; else op++; break;
    case 6: if (--r[op->a]) op = program + op->target; else op++; break;
    default: return r[2] + r[3] + r[7];
  }
}

static void prepare(void) {
  struct Op loop[] = {{0, 0}, {5, 0, 1, 4}, {1, 2, 0}, {3, 2, 5}, {2, 3, 0}, {4, 4, 3}, {6, 5, 0, 0}, {7}};
  memcpy(program, loop, sizeof loop);
  EACH(i, N) inputs[i] = below(-1);
}

static uint64_t work(void) {
  uint32_t registers[8] = {0, 1u << 31, 0, 0, 0, N};
  return interpret(program, inputs, registers);
}
