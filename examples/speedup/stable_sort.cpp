// std::stable_sort orders a log by host, and then by time.
#include "words.h"
#include <algorithm>

struct Event {
  uint32_t host, second;
  uint64_t bytes;
};

int main(int count, char **arguments) {
  auto words = read_words(count, arguments);
  unsigned long sum = 0;
  for (int round = 0; round < 8; round++) {
    std::vector<Event> log;
    for (uint32_t word : words)
      log.push_back({(word >> round) % 1000, (word >> 12) % 86400, word});
    std::stable_sort(log.begin(), log.end(), [](const Event &a, const Event &b) {
      return a.host != b.host ? a.host < b.host : a.second < b.second;
    });
    for (const Event &event : log)
      sum = sum * 33 + event.bytes;
  }
  printf("%lx\n", sum);
}
