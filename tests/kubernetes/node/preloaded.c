// A library of the container's own, which shows that it was preloaded.
#include <stdio.h>

__attribute__((constructor)) static void announce(void) { puts("the container's own preload"); }
