#include "similar.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

Set phrases_of(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(2);
  }
  uint32_t *hashes = NULL, word = 0, last = 0, before_last = 0;
  size_t size = 0, room = 0;
  for (int c = 0; c != EOF;) {
    c = getc_unlocked(file);
    if (isalnum(c)) {
      word = (word ^ c) * 16777619;
    } else if (word) {
      if (size == room)
        hashes = resized(hashes, (room = 2 * room + 256) * sizeof *hashes);
      hashes[size++] = (before_last * 31 + last) * 31 + word;
      before_last = last, last = word, word = 0;
    }
  }
  fclose(file);
  return set_of(hashes, size);
}
