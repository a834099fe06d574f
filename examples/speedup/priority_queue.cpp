// std::priority_queue holds the timers of a simulation, each of which sets another when it fires.
#include "words.h"
#include <queue>

int main(int count, char **arguments) {
  auto words = read_words(count, arguments);
  using Timer = std::pair<uint64_t, uint32_t>;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<Timer>> timers;
  for (uint32_t owner = 0; owner < 10000; owner++)
    timers.emplace(words[owner], owner);
  unsigned long sum = 0;
  for (int round = 0; round < 10; round++)
    for (uint32_t delay : words) {
      auto [due, owner] = timers.top();
      timers.pop();
      timers.emplace(due + delay, owner);
      sum = sum * 33 + owner;
    }
  printf("%lx\n", sum);
}
