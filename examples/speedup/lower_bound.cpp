// std::lower_bound finds cells of a sparse matrix, which are sorted pairs of row and column.
#include "words.h"
#include <algorithm>

int main(int count, char **arguments) {
  auto words = read_words(count, arguments);
  std::vector<std::pair<int, int>> cells;
  for (int i = 0; i < 20000; i++)
    cells.emplace_back(words[i] % 4096, words[i] >> 20);
  std::sort(cells.begin(), cells.end());
  unsigned long sum = 0;
  for (int round = 0; round < 10; round++)
    for (uint32_t word : words) {
      std::pair<int, int> cell((word >> round) % 4096, word >> 20);
      sum += std::lower_bound(cells.begin(), cells.end(), cell) - cells.begin();
    }
  printf("%lx\n", sum);
}
