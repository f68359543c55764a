// What each graph's allocation nodes will need when the graph is launched.
#pragma once

#include <atomic>
#include <map>

#include "base/quantity.h"
#include "core/spin_lock.h"

namespace gpucap {

class GraphPlans {
 public:
  struct Demand {
    Bytes live = 0;
    Bytes peak = 0;   // if freed nodes' memory is reused
    Bytes total = 0;  // if none is
    bool launched = false;

    [[nodiscard]] Demand with(Bytes size) const {
      return {live + size, std::max(peak, live + size), total + size};
    }
  };
  using Plan = std::map<int, Demand>;  // by device

  // Of a graph or an executable graph. Most programs have no plan, and pay one load for that.
  Plan plan(const void* graph) {
    if (!any_) return {};
    const Locked locked(lock_);
    const auto found = graphs_.find(graph);
    return found == graphs_.end() ? Plan{} : found->second.plan;
  }

  void add_allocation(const void* graph, uint64_t address, int device, Bytes size) {
    const Locked locked(lock_);
    Graph& entry = graphs_[graph];
    entry.plan[device] = entry.plan[device].with(size);
    entry.nodes[address] = {device, size};
    any_ = true;
  }

  void add_free(const void* graph, uint64_t address) {
    const Locked locked(lock_);
    const auto found = graphs_.find(graph);
    if (found == graphs_.end()) return;
    if (const auto node = found->second.nodes.extract(address)) {
      found->second.plan[node.mapped().first].live -= node.mapped().second;
    }
  }

  void add_child(const void* graph, const void* child) {
    for (const auto& [device, demand] : plan(child)) {
      const Locked locked(lock_);
      Demand& own = graphs_[graph].plan[device];
      own = {own.live + demand.live, std::max(own.peak, own.live + demand.peak),
             own.total + demand.total};
    }
  }

  // A later launch frees, or finds freed, what this one leaves allocated.
  void mark_launched(const void* graph) {
    const Locked locked(lock_);
    const auto found = graphs_.find(graph);
    if (found == graphs_.end()) return;
    for (auto& [device, demand] : found->second.plan) demand.launched = true;
  }

  // A null or unplanned `source` leaves `graph` with no plan.
  void assign(const void* graph, const void* source) {
    if (!any_) return;
    Plan copy = plan(source);
    const Locked locked(lock_);
    graphs_.erase(graph);
    if (!copy.empty()) graphs_[graph].plan = std::move(copy);
  }

  [[nodiscard]] bool any() const { return any_; }

 private:
  struct Graph {
    Plan plan;
    std::map<uint64_t, std::pair<int, Bytes>> nodes;
  };

  SpinLock lock_;
  std::atomic<bool> any_{false};
  std::map<const void*, Graph> graphs_;
};

}  // namespace gpucap
