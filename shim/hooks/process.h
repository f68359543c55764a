// The parts of gpucap, wired together. They are made on the first CUDA call and never destroyed, so
// they serve constructors and exit handlers alike. A forked child abandons them and starts afresh.
//
// Only hooks see the whole. Each part is given the ones that it uses, which are all above it here.
#pragma once

#include "base/clock.h"
#include "hooks/context_calls.h"
#include "hooks/graph_memory.h"
#include "hooks/handles.h"
#include "hooks/host_calls.h"
#include "hooks/overhead_calls.h"
#include "hooks/rejected_handles.h"
#include "ledger/mappings.h"

namespace gpucap {

struct Process {
  [[nodiscard]] const Settings& settings() const { return configuration.settings(); }

  const pid_t pid = getpid();
  Configuration configuration;
  Log log{configuration};
  Membership membership{configuration, log, [this] { ledger.renew_shares(); }};

  // Threads write to these two all the time, so they have cache lines of their own.
  alignas(64) Ledger ledger{steady_now};
  alignas(64) CallSites sites{[this](auto device) { return ledger.site_totals(device); }};
  Mappings mappings;
  GraphPlans graph_plans;
  LiveHandles live_handles;

  DeviceRegistry registry;
  RunningGraphs running_graphs{registry.epoch()};
  DriverPools pools{log, ledger, registry.captures, running_graphs};

  NvmlIdentity identity{ledger, registry};
  OverheadMeter meter{{log, membership, ledger, registry, pools, identity}};
  GrowthWatch growth{ledger, registry, meter};
  Accounts accounts{{configuration, log, membership, ledger, registry, meter, growth}};

  Callers callers{accounts, [this](const Framework& owner, const PoolError& error) {
                    pool_reporter.report(owner, error);
                  }};
  PoolFloor pool_floor{{configuration, log, registry, accounts}};

  HeldReserve held_reserve{configuration, ledger, registry};
  RemedyParts remedy_parts{configuration, log,        ledger,   registry, pools,
                           identity,      membership, accounts, callers,  held_reserve};
  Recovery recovery{remedy_parts};
  QueuedWork queued_work{registry, live_handles};
  Trimmer trimmer{remedy_parts, recovery, queued_work};
  Upkeep upkeep{remedy_parts, trimmer, [this] { reporter.report_overdue(); }};
  RunRecord run{ledger};
  HelperThread notebook_helper;
  const ReportParts report_parts{configuration, log,      sites,          ledger,
                                 live_handles,  registry, identity,       accounts,
                                 pool_floor,    run,      notebook_helper};
  Reporter reporter{report_parts};
  RunReporter run_reporter{report_parts};
  PoolReporter pool_reporter{report_parts, reporter};
  Profiler profiler{report_parts};

  Grants grants{report_parts, run_reporter, pool_reporter, profiler};
  Allocator allocator{configuration, log,    sites,   ledger,     accounts, registry, pools,
                      meter,         growth, callers, pool_floor, recovery, reporter, grants};
  ContextAccounts context_accounts{log,      sites, ledger,       live_handles,
                                   registry, meter, held_reserve, upkeep};
  Places places{configuration, registry, accounts, callers, run_reporter, context_accounts};
  Contexts contexts{places, context_accounts, recovery, reporter, trimmer};
  HandleAccounts handle_accounts{sites, ledger, live_handles, meter, pool_floor};
  Handles handles{registry, growth,   callers, held_reserve,
                  recovery, reporter, places,  handle_accounts};
  RejectedHandles rejected_handles{callers, reporter, places};
  OverheadCalls overhead_calls{
      {sites, ledger, live_handles, registry, meter, growth, recovery, reporter, places}};
  HostCalls host_calls{live_handles, registry, reporter, places};
  GraphMemory graphs{ledger,    graph_plans, registry.captures, running_graphs, pools,
                     allocator, places};
};

extern constinit std::atomic<Process*> the_process;

// Whether a call reads the environment again, while the settings are not yet fixed.
enum class Reread : bool { no, yes };

Process& start_process(Reread reread);

// The first call reads the settings in any case.
inline Process& current_process(Reread reread = Reread::no) {
  Process* process = the_process.load(std::memory_order_acquire);
  return process && process->configuration.is_fixed() ? *process : start_process(reread);
}

// After the driver has been unloaded, nothing on the books is true any more.
void abandon_process();

}  // namespace gpucap
