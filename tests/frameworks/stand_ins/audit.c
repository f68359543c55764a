// For LD_AUDIT: sends every search for a library that lies beside this one to it, however it was
// asked for. The library path would lose to the wheels' RPATH, and a preload would make the symbols
// global.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static Dl_info self;

unsigned la_version(unsigned version) { return dladdr(&self, &self) ? version : 0; }

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  static char path[PATH_MAX];  // the loader holds its lock
  (void)cookie;
  if (flag != LA_SER_ORIG || !*name) return (char*)name;
  const int folder = basename(self.dli_fname) - self.dli_fname;
  snprintf(path, sizeof path, "%.*s%s", folder, self.dli_fname, basename(name));
  return access(path, F_OK) == 0 ? path : (char*)name;
}
