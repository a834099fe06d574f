// std::map counts how often each key occurs.
#include "words.h"
#include <map>

int main(int count, char **arguments) {
  auto words = read_words(count, arguments);
  unsigned long sum = 0;
  for (int round = 0; round < 12; round++) {
    std::map<uint32_t, uint32_t> seen;
    for (uint32_t word : words)
      seen[(word >> round) % 5000]++;
    for (auto [key, times] : seen)
      sum = sum * 33 + key * times;
  }
  printf("%lx\n", sum);
}
