CC = clang-22
CFLAGS = -O2 -Wall
OBJECTS = main.o phrases.o set.o

similar: $(OBJECTS)
	$(CC) $(OBJECTS) -o $@

$(OBJECTS): similar.h

# A file is wholly like itself, and more so than like any other.
check: similar
	./similar set.c main.c phrases.c set.c | head -n 1 | grep -qx '100% set.c set.c'

clean:
	rm -f similar $(OBJECTS)

.PHONY: check clean
