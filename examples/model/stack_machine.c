// An interpreter with a stack, on a long random program.
#include "bench.h"

static uint8_t program[4 * N];
static uint32_t stack[256];

HOT uint32_t interpret(const uint8_t *op, uint32_t *stack) {
  uint8_t top = 0;
  EACH(i, 4 * N) switch (op[i] & 7) {
    case 0: case 1: case 2: stack[++top] = op[i]; break;
    case 3: top--, stack[top] += stack[(uint8_t)(top + 1)]; break;
    case 4: top--, stack[top] *= stack[(uint8_t)(top + 1)] | 1; break;
    case 5: top--; break;
    default: stack[top] ^= stack[top] >> 3;
  }
  return stack[top];
}

static void prepare(void) { EACH(i, 4 * N) program[i] = below(256); }

static uint64_t work(void) { return interpret(program, stack); }
