// Runs pairs of functions from support/random_regions.py, and names each pair that differs.
// PAIRS is a list of PAIR(number), for the functions before<number> and after<number>.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef unsigned Function(char *, char *, char *, char *, int, int, int, int, int);
#define PAIR(n) Function before##n, after##n;
PAIRS

_Alignas(64) char table[64];
_Alignas(16) const char constant[64] = "only ever read, and long enough for any of the copies";
static struct State { _Alignas(16) char bytes[256]; char table[64]; unsigned notes, result; } now;
static char *forbidden, *read_only;
static const char *running;

// A call sees memory as it is at that moment.
void note(unsigned value) {
  for (int i = 0; i < 256; i++) now.notes = now.notes * 31 + now.bytes[i] + table[i % 64];
  now.notes += value;
}

// Reached by a tail call, which leaves the stack as deep as it was, however large the frame.
unsigned finish(unsigned result) {
  now.notes += (unsigned long)__builtin_frame_address(0);
  return result;
}

static void crashed(int signal) {
  printf("%s: signal %d\n", running, signal);
  exit(1);
}

static int number(void) { return rand() % 2 ? rand() % 7 - 2 : (int)(rand() * 77777u); }

__attribute__((noinline)) static struct State outcome(Function *function, const char *name, unsigned seed) {
  srand(seed);
  memset(&now, 0, sizeof now);
  for (int i = 0; i < 256; i++) now.bytes[i] = number(), table[i % 64] = number();
  char *at[4];
  for (int i = 0; i < 4; i++) at[i] = now.bytes + 16 * (rand() % 3);
  int a = number(), b = number(), divisor = number(), shift = rand() % 64, flags = rand();
  running = name;
  now.result = function(at[0], at[1], flags & 1 ? at[2] : forbidden, flags & 2 ? at[3] : read_only,
                        a, b, divisor, shift, flags);
  memcpy(now.table, table, sizeof table);
  return now;
}

static int differs(Function *before, Function *after, const char *name) {
  for (unsigned seed = 1; seed <= 200; seed++) {
    struct State old = outcome(before, "the source", seed), new = outcome(after, name, seed);
    if (old.result != new.result || old.notes != new.notes || memcmp(old.bytes, new.bytes, 256) ||
        memcmp(old.table, new.table, 64))
      return printf("%s: differs on input %u\n", name, seed);
  }
  return 0;
}

int main(void) {
  forbidden = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  read_only = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, crashed), signal(SIGBUS, crashed), signal(SIGFPE, crashed);
  int wrong = 0, pairs = 0;
#undef PAIR
#define PAIR(n) wrong |= differs(before##n, after##n, "after" #n), pairs++;
  PAIRS
  printf("%d pairs\n", pairs);
  return wrong != 0;
}
