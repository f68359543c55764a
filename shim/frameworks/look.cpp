#include "frameworks/look.h"

#include <algorithm>

#include "base/frames.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/guards.h"
#include "os/python_heap.h"
#include "scripts/access.h"
#include "scripts/chains.h"
#include "scripts/framework.h"
#include "scripts/holders.h"
#include "scripts/last_error.h"
#include "scripts/notebook.h"
#include "scripts/roots.h"
#include "scripts/wording.h"

namespace gpucap {
namespace {

// The scripts stop by themselves, a little before the thread that waits for them gives up.
constexpr int kTimeToLook = 1700;
constexpr Millis kPatienceForLook = 2000, kPatienceForQuestion = 300;

constexpr const char* kSearch[] = {scripts::roots, scripts::chains, scripts::wording,
                                   scripts::holders};

// What the scripts have told.
struct Answers {
  Look look;
  std::vector<PythonFrame> frames;
  std::map<std::string, std::string> texts;
};

PythonObjects items_of(const PythonApi& python, void* list) {
  PythonObjects items(std::max(python.list_size(list), 0L));
  for (size_t i = 0; i < items.size(); ++i) items[i] = python.list_item(list, static_cast<long>(i));
  return items;
}

void* search_for_script(const PythonApi& python, void* arguments) {
  void *stages = nullptr, *wanted = nullptr, *barriers = nullptr;
  int milliseconds = 0;
  if (!python.parse_tuple(arguments, "OOOi", &stages, &wanted, &barriers, &milliseconds))
    return nullptr;
  HeapQuery query = {.stages = {},
                     .wanted = items_of(python, wanted),
                     .barriers = items_of(python, barriers),
                     .deadline = steady_now() + milliseconds};
  for (void* stage : items_of(python, stages)) {
    void *roots = nullptr, *waiting = nullptr;
    if (!python.parse_tuple(stage, "OO", &roots, &waiting)) return nullptr;
    query.stages.push_back({items_of(python, roots), items_of(python, waiting)});
  }
  const HeapChains chains = search_heap(python, query);
  void *objects = python.build_value("[]"), *parents = python.build_value("[]");
  for (const auto& [object, parent] : chains.links) {
    void* number = python.build_value("i", parent);
    if (objects && parents && number && python.append_to_list(objects, object) == 0)
      python.append_to_list(parents, number);
    python.decref(number);
  }
  return python.build_value("NNi", objects, parents, chains.is_complete);
}

// python/native.pyi lists these.
void define_readers(const PythonApi& python, PythonScript& script) {
  script.define("search_heap", [&](void* call) { return search_for_script(python, call); });
  script.define("attributes_of", [&](void* call) {
    void* object = nullptr;
    return python.parse_tuple(call, "O", &object) ? python.attributes_of(object, nullptr) : nullptr;
  });
  script.define("local_of", [&](void* call) {
    void* frame = nullptr;
    int index = 0;
    void* value =
        python.parse_tuple(call, "Oi", &frame, &index) ? local_of(python, frame, index) : nullptr;
    return value ? python.build_value("O", value) : nullptr;
  });
  script.define("is_user_file", [&](void* call) {
    const char* path = "";
    python.parse_tuple(call, "y", &path);
    return python.build_value("i", is_user_frame({.file = path, .function = {}}));
  });
}

void define_writers(const PythonApi& python, PythonScript& script, Answers& answers) {
  script.define("add_keeper", [&](void* call) {
    const char *kind = nullptr, *name = nullptr, *what = nullptr, *advice = nullptr;
    uint64_t bytes = 0, tensors = 0, steps = 0, address = 0;
    if (python.parse_tuple(call, "yyyyKKKK", &kind, &name, &what, &advice, &bytes, &tensors, &steps,
                           &address)) {
      answers.look.keepers.push_back(
          {.holder = {.bytes = bytes, .blocks = tensors, .name = name, .kind = kind, .what = what},
           .advice = advice,
           .steps = steps,
           .address = address});
    }
    return nullptr;
  });
  script.define("add_frame", [&](void* call) {
    const char *file = nullptr, *function = nullptr;
    int line = 0;
    if (python.parse_tuple(call, "yiy", &file, &line, &function))
      answers.frames.push_back({.file = file, .line = line, .function = function});
    return nullptr;
  });
  script.define("set_text", [&](void* call) {
    const char *key = nullptr, *text = nullptr;
    if (python.parse_tuple(call, "yy", &key, &text)) answers.texts[key] = text;
    return nullptr;
  });
}

// A collection would run the program's finalisers, and free some of what is being looked for.
class NoCollection : NoCopy {
 public:
  explicit NoCollection(const PythonApi& python)
      : python_(python), collector_(python.import_module("gc")) {
    void* enabled = collector_ ? python.call_method(collector_, "isenabled", nullptr) : nullptr;
    was_enabled_ = enabled && python.as_long_long(enabled) == 1;
    python.decref(enabled);
    if (was_enabled_) python.decref(python.call_method(collector_, "disable", nullptr));
    python.clear_error();
  }
  ~NoCollection() {
    if (was_enabled_) python_.decref(python_.call_method(collector_, "enable", nullptr));
    python_.decref(collector_);
    python_.clear_error();
  }

 private:
  const PythonApi& python_;
  void* collector_;
  bool was_enabled_ = false;
};

// `question` returns whether it got its answer.
std::optional<Answers> ask(HelperThread& helper, Millis patience,
                           const std::function<bool(PythonScript&, Answers&)>& question) {
  const PythonApi* python = running_python();
  if (!python || !python->layout || python->object_padding || python->holds_gil()) return {};
  const auto result = std::make_shared<std::optional<Answers>>();
  const auto work = [=](HelperThread::Job& job) {
    if (!job.begin()) return;
    const NoCollection no_collection(*python);
    Answers answers;
    PythonScript script(*python);
    define_readers(*python, script);
    define_writers(*python, script, answers);
    if (script.run(scripts::access) && script.run(scripts::notebook) && question(script, answers))
      *result = std::move(answers);
  };
  const bool is_done = run_with_gil(*python, helper, patience, work) == HelperThread::Outcome::done;
  return is_done ? std::move(*result) : std::nullopt;
}

}  // namespace

CacheFigures figures_set_by(const PythonScript& script) {
  return {.live = script.number("live"),
          .pinned = script.number("pinned").value_or(0),
          .idle = script.number("idle").value_or(0)};
}

std::optional<Look> look_inside(const Framework& framework, int device, Depth depth,
                                HelperThread& helper) {
  if (!framework.tensors_script) return {};
  const Millis deadline = steady_now() + kTimeToLook;
  const auto question = [=, &framework](PythonScript& script, Answers& answers) {
    if (!script.run(scripts::framework) || !script.run(framework.tensors_script) ||
        !script.run(strf("tensors = Tensors(%d); globals().update(tensors.figures())", device)))
      return false;
    Look& look = answers.look;
    look.framework = &framework;
    look.figures = figures_set_by(script);
    look.peak = script.number("peak").value_or(0);
    look.largest = script.number("largest").value_or(0);
    if (depth == Depth::figures) return true;
    if (!std::ranges::all_of(kSearch, [&](const char* code) { return script.run(code); }) ||
        !script.run(strf("is_complete = tell_holders(tensors, %d, %d)",
                         depth == Depth::keepers_at_exit,
                         static_cast<int>(deadline - steady_now()))))
      return false;
    look.is_complete = script.number("is_complete") == 1U;
    return true;
  };
  auto answers = ask(helper, kPatienceForLook, question);
  return answers ? std::optional(std::move(answers->look)) : std::nullopt;
}

LastError read_last_error(HelperThread& helper) {
  Answers answers = ask(helper, kPatienceForLook, [](PythonScript& script, Answers&) {
                      return script.run(scripts::last_error) && script.run("tell_last_error()");
                    }).value_or(Answers());
  return {.text = answers.texts["error"],
          .frames = {answers.frames.rbegin(), answers.frames.rend()}};
}

void name_notebook_cells(Event& event, HelperThread& helper) {
  std::vector<PythonFrame*> frames;
  const auto add = [&](std::vector<PythonFrame>& stack) {
    for (PythonFrame& frame : stack) {
      if (frame.file.find("/ipykernel_") != std::string::npos ||
          frame.file.starts_with("<ipython-input-"))
        frames.push_back(&frame);
    }
  };
  add(event.python);
  for (Holder& holder : event.holders) add(holder.python);
  if (frames.empty()) return;
  Answers answers = ask(helper, kPatienceForQuestion, [](PythonScript& script, Answers&) {
                      return script.run("tell_cells()");
                    }).value_or(Answers());
  for (PythonFrame* frame : frames) frame->cell = answers.texts[frame->file];
}

}  // namespace gpucap
