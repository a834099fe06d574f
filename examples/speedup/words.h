// Each C++ program reads a file of random 32-bit words, and prints a checksum of its results.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

inline std::vector<uint32_t> read_words(int count, char **arguments) {
  std::vector<uint32_t> words(1 << 18);
  FILE *file = count == 2 ? fopen(arguments[1], "rb") : nullptr;
  if (!file || fread(words.data(), 4, words.size(), file) != words.size()) {
    fputs("give the name of a file of 1 MiB\n", stderr);
    exit(2);
  }
  fclose(file);
  return words;
}
