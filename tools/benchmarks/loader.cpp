// What a process pays that never uses CUDA. NAME/0 is without gpucap, and NAME/1 with it.
#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

#include <string>

namespace {

void lookup(benchmark::State& state, const char* name) {
  void* libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  auto* find = state.range(0) ? dlsym : reinterpret_cast<decltype(&dlsym)>(dlsym(libc, "dlsym"));
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(find(libc, name));
}
BENCHMARK_CAPTURE(lookup, other, "qsort")->Arg(0)->Arg(1)->UseRealTime();
// It starts as CUDA's names do, so it takes the longer way.
BENCHMARK_CAPTURE(lookup, similar, "cuserid")->Arg(0)->Arg(1)->UseRealTime();

void start(benchmark::State& state) {
  std::string program = "/bin/true";
  std::string preload =
      std::string("LD_PRELOAD=") + (state.range(0) ? GPUCAP_LIBRARY : EMPTY_PRELOAD);
  char* const arguments[] = {program.data(), nullptr};
  char* const environment[] = {preload.data(), nullptr};
  for ([[maybe_unused]] const auto iteration : state) {
    pid_t pid = 0;
    int status = 1;
    if (posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments, environment) == 0)
      waitpid(pid, &status, 0);
    if (status != 0) state.SkipWithError("the program failed");
  }
}
BENCHMARK(start)->Arg(0)->Arg(1)->UseRealTime()->Iterations(200);

}  // namespace
