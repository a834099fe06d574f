// A program defines `prepare` and `work`. Its argument seeds its data, and it prints a checksum,
// the CPU time of its best round, and the time of one cycle, both in nanoseconds.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HOT __attribute__((noinline))
#define EACH(i, count) for (uint32_t i = 0; i < (uint32_t)(count); i++)
enum { ROUNDS = 5, N = 1 << 17 };

static void prepare(void);
static uint64_t work(void);

static uint64_t state = 1;

static uint32_t below(uint32_t limit) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 32) * limit >> 32;
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

// Each step takes one cycle, and waits for the one before.
HOT static uint64_t two_million_cycles(uint64_t x) {
#pragma unroll 16
  EACH(i, 2000000) __asm__("" : "=r"(x) : "0"(x ^ state));
  return x;
}

int main(int count, char **arguments) {
  for (const char *at = count > 1 ? arguments[1] : ""; *at; at++) state = state * 131 + *at;
  prepare();
  uint64_t checksum = 0;
  double round = 1e30, cycle = 1e30;
  EACH(i, ROUNDS) {
    double start = nanoseconds();
    checksum = checksum * 1000003 + work();
    double middle = nanoseconds();
    checksum = two_million_cycles(checksum);
    double end = nanoseconds();
    if (middle - start < round) round = middle - start;
    if (end - middle < cycle * 2e6) cycle = (end - middle) / 2e6;
  }
  printf("%llx %.0f %.4f\n", (unsigned long long)checksum, round, cycle);
}
