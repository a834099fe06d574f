"""A small C program, one function of which eqsel improves."""

from commands import ROOT

SOURCES = {
    "pad.h": "unsigned pad(unsigned size);\n",
    "pad.c": (ROOT / "tests/data/pad.c").read_text(),
    "main.c": """#include <stdio.h>
#include "pad.h"
int main(void) {
  unsigned sum = 0;
  for (unsigned n = 0; n < 1000; n++) sum = sum * 31 + pad(n * 2654435761u);
  printf("%u\\n", sum);
}
""",
    "plain.c": "int unused(int a, int *p) { int idle; return a + *p; }\n",
    "broken.c": "int f( {\n",
}
