// The handlers that table.def names. A handler translates; the layers beneath decide.
#pragma once

#include <tuple>
#include <utility>

#include "driver/activity.h"
#include "hooks/arrays.h"
#include "hooks/copies.h"
#include "hooks/lifecycle.h"
#include "hooks/linear_memory.h"
#include "hooks/queries.h"

namespace gpucap {

template <typename Function>
struct HandlerOf;
template <typename Result, typename... Args>
struct HandlerOf<Result(Args...)> {
  using Type = Handler<Args...>;
};

// A row declares its handler, with the parameters that NVIDIA's header gives the function.
#define DRIVER(name, since, layer, count, handler) HandlerOf<decltype(::name)>::Type handler;
#define GENERIC(...)
#define LIBRARY(...)
#include "hooks/table.def"
#undef DRIVER
#undef GENERIC
#undef LIBRARY

// From here on, such a row is a DRIVER row whose handler is the template below that fits.
#define GENERIC(name, since, layer, count, handler) \
  DRIVER(name, since, layer, count, (static_cast<HandlerOf<decltype(::name)>::Type*>(handler)))

// The runtime's headers are not used, so its handlers are declared by hand.
Handler<void**, size_t> runtime_malloc;
Handler<void*, int> runtime_properties;

// The rest serve many functions each, and pass most of their parameters on unread.

void* hook_for(const char* name, void* function, int version, cuuint64_t flags);

// The real function is asked first, so that a missing symbol stays missing.
template <typename... Args>
Status get_proc_address(Real<const char*, void**, int, cuuint64_t, Args...> real, const char* name,
                        void** out, int version, cuuint64_t flags, Args... args) {
  const Status status = real(name, out, version, flags, args...);
  if (status == CUDA_SUCCESS && name && out && *out)
    *out = is_copy(name) ? hook_for_copy(*out) : hook_for(name, *out, version, flags);
  return status;
}

// The device is the last parameter of every variant.
template <typename... Args>
Status ctx_create(Real<CUcontext*, Args...> real, CUcontext* out, Args... args) {
  const CUdevice device = std::get<sizeof...(Args) - 1>(std::tuple(args...));
  return watch_for_exit(real.process().contexts.create(real.name(), device, out, false,
                                                       [&] { return real(out, args...); }));
}

// A capture is listed before it begins, so that no other thread starts a release in between.
template <typename... Args>
Status begin_capture(Real<CUstream, Args...> real, CUstream stream, Args... args) {
  Captures& captures = real.process().registry.captures;
  CUstream resolved = real.resolve(stream);
  const Place place = real.process().places.place_of(resolved);
  const StreamId id(resolved, place.context);
  captures.add({.stream = id, .context_id = place.context_id, .device = place.device});
  Finally failed([&] { captures.remove(id); });
  const Status status = real(stream, args...);
  if (status == CUDA_SUCCESS) failed.dismiss();
  return status;
}

Status add_any_node(Process& process, const char* api, CUgraph graph, const CUgraphNodeParams* node,
                    const std::function<Status()>& add);

template <typename... Args>
Status add_node(Real<CUgraphNode*, CUgraph, Args...> real, CUgraphNode* out, CUgraph graph,
                Args... args) {
  const auto* node = std::get<CUgraphNodeParams*>(std::tuple(args...));
  return add_any_node(real.process(), real.name(), graph, node,
                      [&] { return real(out, graph, args...); });
}

template <typename... Args>
Status instantiate(Real<CUgraphExec*, CUgraph, Args...> real, CUgraphExec* out, CUgraph graph,
                   Args... args) {
  const Status status = real.process().overhead_calls.make(
      real.name(), kInstantiateGraph, [&] { return real(out, graph, args...); },
      [&] { driver.cuGraphExecDestroy(std::exchange(*out, nullptr)); });
  if (status == CUDA_SUCCESS) real.process().graph_plans.assign(*out, graph);
  return status;
}

template <typename Graph>
Status destroy_graph(Real<Graph> real, Graph graph) {
  real.process().graph_plans.assign(graph, nullptr);
  if constexpr (std::is_same_v<Graph, CUgraph>) return real(graph);
  return real.process().overhead_calls.destroy([&] { return real(graph); });
}

template <typename Module, typename... Args>
Status load_module(Real<Module*, Args...> real, Module* out, Args... args) {
  return real.process().overhead_calls.create(real.name(), kLoadModule, kModuleKind, out,
                                              [&] { return real(out, args...); });
}

// Under lazy loading, a library takes memory only once something in it is looked up or launched.
template <typename Module, typename... Args>
Status load_library(Real<Module*, Args...> real, Module* out, Args... args) {
  CUmoduleLoadingMode mode = CU_MODULE_EAGER_LOADING;
  driver.cuModuleGetLoadingMode(&mode);
  if (mode != CU_MODULE_LAZY_LOADING) return load_module<Module, Args...>(real, out, args...);
  return real.process().overhead_calls.try_and_retry(real.name(), kLoadModule,
                                                     [&] { return real(out, args...); });
}

template <typename Module>
Status unload_module(Real<Module> real, Module module) {
  return real.process().overhead_calls.unload(module, [&] { return real(module); });
}

// What a lookup asks for is given by its handle and its name. The other parameters are outputs.
template <typename... Args>
Status look_up_symbol(Real<Args...> real, Args... args) {
  uint64_t symbol = 0;
  const auto add = [&]<typename T>(T argument) {
    if constexpr (std::is_same_v<T, const char*>) {
      if (argument) symbol = mix_hash(symbol, std::hash<std::string_view>()(argument));
    } else if constexpr (std::is_class_v<std::remove_pointer_t<T>>) {
      symbol = mix_hash(symbol, reinterpret_cast<uint64_t>(argument));
    }
  };
  (add(args), ...);
  return real.process().overhead_calls.look_up(real.name(), symbol, [&] { return real(args...); });
}

template <typename... Args>
Status create_stream(Real<CUstream*, Args...> real, CUstream* out, Args... args) {
  return real.process().overhead_calls.create(
      real.name(), kCreateStream, kStreamKind, out, [&] { return real(out, args...); },
      [&] { driver.cuStreamDestroy_v2(std::exchange(*out, nullptr)); });
}

// For a call that has just run out of memory.
template <const OverheadCall& kCall, typename... Args>
Status retry(Real<Args...> real, Args... args) {
  return real.process().overhead_calls.retry(real.name(), kCall, [&] { return real(args...); });
}

// A pool may shrink at a synchronisation, and those who count this process cannot ask how far. Any
// process may be counted, by another that has a quota.
void update_pools(Process& process);

template <typename... Args>
Status synchronise(Real<Args...> real, Args... args) {
  const Status status = real(args...);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) real.process().overhead_calls.report_wait(real.name());
  if (status == CUDA_SUCCESS && real.process().ledger.has_pools()) [[unlikely]]
    update_pools(real.process());
  return status;
}

template <typename Size, typename... Args>
Status pin_new(Real<void**, Size, Args...> real, void** out, Size size, Args... args) {
  const Status status = real(out, size, args...);
  return real.process().host_calls.after_pinning(real.name(), status,
                                                 status || !out ? nullptr : *out, size);
}

// A creation call leaves the handle in its first parameter. cuFFT's plans are numbers, and some of
// its calls are given one that exists.
template <const Library& kLibrary, typename First, typename... Args>
Status create(Real<First, Args...> real, First first, Args... args) {
  return real.process().handles.create(
      kLibrary, real.name(), [&] { return real(first, args...); },
      [&]() -> uint64_t {
        if constexpr (std::is_same_v<First, int>) {
          return first;
        } else if constexpr (std::is_same_v<First, int*>) {
          return first ? *first : 0;
        } else {
          return first ? *static_cast<const uint64_t*>(first) : 0;
        }
      });
}

template <const Library& kLibrary, typename Handle>
Status destroy(Real<Handle> real, Handle handle) {
  real.process().handle_accounts.remove(kLibrary, (uint64_t)handle);
  real.process().rejected_handles.note_destruction(kLibrary, real.name());
  return real(handle);
}

}  // namespace gpucap
