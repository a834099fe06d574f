// similar FILE...: print the five pairs of files that have the most text in common.
#include "similar.h"
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 5 };

typedef struct {
  double likeness;
  int first, second;
} Pair;

void *resized(void *memory, size_t bytes) {
  if (!(memory = realloc(memory, bytes + 1))) {
    perror("similar");
    exit(2);
  }
  return memory;
}

static void rank(Pair *best, Pair pair) {
  int place = SHOWN;
  for (; place > 0 && best[place - 1].likeness < pair.likeness; place--)
    best[place] = best[place - 1];
  best[place] = pair;
}

int main(int count, char **paths) {
  if (count < 3) {
    fputs("usage: similar FILE FILE...\n", stderr);
    return 2;
  }
  Set *sets = resized(NULL, count * sizeof *sets);
  Pair best[SHOWN + 1] = {0};
  for (int i = 1; i < count; i++) {
    sets[i] = phrases_of(paths[i]);
    for (int j = 1; j < i; j++) {
      if (sets[i].size > 2 * sets[j].size || sets[j].size > 2 * sets[i].size)
        continue;  // they cannot be even half alike
      size_t shared = count_shared(sets[j], sets[i]);
      if (shared)
        rank(best, (Pair){(double)shared / (sets[i].size + sets[j].size - shared), j, i});
    }
  }
  for (Pair *pair = best; pair < best + SHOWN && pair->likeness > 0; pair++)
    printf("%.0f%% %s %s\n", 100 * pair->likeness, paths[pair->first], paths[pair->second]);
}
