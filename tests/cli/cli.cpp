#include "cli.h"

namespace cli {

Machine bare_machine() {
  Machine machine = Machine().without_gpucap();
  machine.set("PATH", support::build_path("bin:") + std::getenv("PATH"));
  machine.set("HOME", machine.path("")).set("TZ", "UTC").set("LC_ALL", "C.UTF-8");
  for (const char* name : {"COLUMNS", "NO_COLOR", "ASAN_OPTIONS", "TMUX", "XDG_CACHE_HOME",
                           "XDG_CONFIG_HOME", "XDG_DATA_HOME"}) {
    machine.unset(name);
  }
  return machine;
}

std::string gpucap_path() { return support::build_path("bin/gpucap"); }
std::string library_path() { return support::build_path("lib/libgpucap.so"); }
std::string job_path(const std::string& name) { return support::build_path("tests/cli/" + name); }

Outcome command(const Machine& machine, Words arguments) {
  arguments.insert(arguments.begin(), gpucap_path());
  return machine.run_command(arguments);
}

Outcome shell(const Machine& machine, const std::string& script, const std::string& sh) {
  return machine.run_command({sh, "-c", "cd $HOME; " + script});
}

Process start_job(const Machine& machine, Words flags, const Words& steps) {
  flags.insert(flags.begin(), {gpucap_path(), "run", "--reserve", "0"});
  flags.push_back(job_path());
  flags.insert(flags.end(), steps.begin(), steps.end());
  Process job = machine.start_command(flags);
  EXPECT_TRUE(job.await("pause"));
  return job;
}

std::string screen(const Machine& machine, int columns, const std::string& script,
                   const std::string& awaited, const std::string& keys) {
  support::write_file(machine.path("script"), script + "\necho '[end]'; sleep 120\n");
  const Outcome outcome = shell(machine.with("WIDTH", std::to_string(columns))
                                    .with("AWAITED", awaited)
                                    .with("KEYS", keys)
                                    .with("SHELL", "/bin/sh"),
                                R"sh(
    t() { tmux -u -f /dev/null -S "tmux-$$" "$@"; }
    await() { for _ in {1..600}; do t capture-pane -p | grep -q -- "$1" && break; sleep 0.1; done; }
    t new-session -d -x "$WIDTH" -y 24 'bash script'
    [[ $KEYS ]] && await 'ready>' && t send-keys -l "$KEYS"
    await "$AWAITED"
    t capture-pane -p -e
    t kill-server)sh");
  EXPECT_TRUE(outcome.passed());
  return outcome.out;
}

gpucap::Event refusal() {
  gpucap::Event event;
  event.event = "alloc_failed";
  event.cause = "cap";
  event.message = "refused 2.00 GiB on GPU 0: over this process's cap of 4.00 GiB";
  event.time = 1'700'000'060'000;
  event.pid = 4121;
  event.host = "node7";
  event.api = "cuMemAlloc_v2";
  event.status = 2;
  event.device = 0;
  event.requested = 2 * GiB;
  event.used = event.peak = 3 * GiB;
  event.cap = 4 * GiB;
  event.blocks = 41;
  event.overhead = 512 * MiB;
  event.advice = "a smaller batch";
  event.stack = {{"/absent/libmodel.so", 0x1234, "ab12", "grow()", ""},
                 {"/absent/libpython3.11.so", 0x99, "", "_PyEval_EvalFrameDefault", ""}};
  event.python = {{"/home/u/train.py", 57, "step"}};
  event.holders = {{2 * GiB, 12, {}, {{"/home/u/données.py", 31, "load_batches"}}},
                   {512 * MiB, 29, {}, {{"/home/u/model.py", 88, "__init__"}}}};
  event.history = {{event.time - 60'000, GiB}, {event.time - 30'000, 3 * GiB}};
  return event;
}

std::string write_log(const Machine& machine, const std::string& text, const std::string& name) {
  support::write_file(machine.path(name), text);
  return machine.path(name);
}

bool installed(const std::string& program) {
  return shell(bare_machine(), "command -v " + program).status == 0;
}

testing::AssertionResult has(const std::string& text, const std::string& part) {
  return testing::AssertionResult(support::contains(text, part))
         << "looked for \"" << part << "\" in:\n"
         << text;
}

testing::AssertionResult refused(const Outcome& outcome, int status, const std::string& part) {
  return testing::AssertionResult(outcome.status == status && support::contains(outcome.err, part))
         << "wanted status " << status << " and \"" << part << "\", got " << outcome;
}

}  // namespace cli
