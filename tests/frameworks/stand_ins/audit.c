// For LD_AUDIT: sends every search for a library in FOLDER there, however it was asked for. The
// library path would lose to the wheels' RPATH, and a preload would make the symbols global.
#define _GNU_SOURCE
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

unsigned la_version(unsigned version) { return version; }

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  static char path[PATH_MAX];  // the loader holds its lock
  (void)cookie;
  if (flag != LA_SER_ORIG || !*name) return (char*)name;
  snprintf(path, sizeof path, "%s/%s", FOLDER, basename(name));
  return access(path, F_OK) == 0 ? path : (char*)name;
}
