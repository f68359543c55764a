/* Runs the workload of the plugin that it is given, loaded as Python would load it, or its own. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* plugin = dlopen(argc > 1 ? argv[1] : NULL, RTLD_NOW | RTLD_LOCAL);
  void (*run)(void) = plugin ? (void (*)(void))dlsym(plugin, "run_workload") : NULL;
  if (!run) {
    puts(dlerror());
    return 1;
  }
  run();
  return 0;
}
