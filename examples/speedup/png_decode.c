// stb_image decodes a PNG file.
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#include <stb/stb_image.h>

int main(int count, char **arguments) {
  unsigned long sum = 0;
  for (int round = 0; round < 8; round++) {
    int width, height, channels;
    stbi_uc *pixels = count == 2 ? stbi_load(arguments[1], &width, &height, &channels, 0) : NULL;
    if (!pixels)
      return fputs("usage: png_decode FILE.png\n", stderr), 2;
    for (int i = round; i < width * height * channels; i += 61)
      sum = sum * 33 + pixels[i];
    stbi_image_free(pixels);
  }
  printf("%lx\n", sum);
}
