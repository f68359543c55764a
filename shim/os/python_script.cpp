#include "os/python_script.h"

#include <algorithm>

#include "os/guards.h"

namespace gpucap {
namespace {

// `self` is the address of the function, as a number.
void* call_native(void* self, void* arguments) {
  const PythonApi& python = *detected_python();
  void* result = nullptr;
  const auto* function = reinterpret_cast<const NativeFunction*>(python.as_long_long(self));
  best_effort([&] { result = (*function)(arguments); });
  python.clear_error();
  return result ? result : python.build_value("");
}

}  // namespace

void* make_python_function(const PythonApi& python, const NativeFunction* function) {
  struct MethodDefinition {
    const char* name;
    void* (*function)(void*, void*);
    int flags;
    const char* documentation;
  };
  constexpr int kTakesTuple = 1;  // METH_VARARGS
  static constinit MethodDefinition definition = {"gpucap", call_native, kTakesTuple, nullptr};
  void* self = python.build_value("L", reinterpret_cast<long long>(function));
  void* made = self ? python.new_function(&definition, self, nullptr) : nullptr;
  python.decref(self);
  return made;
}

// A function refers to its namespace, which would otherwise wait for the garbage collector.
PythonScript::~PythonScript() {
  if (names_) python_.clear_dict(names_);
  python_.decref(names_);
  python_.clear_error();
}

void PythonScript::define(const char* name, NativeFunction function) {
  void* made = make_python_function(python_, &functions_.emplace_back(std::move(function)));
  if (made && names_) python_.set_dict_item(names_, name, made);
  python_.decref(made);
}

bool PythonScript::run(const std::string& code) {
  constexpr int kFileInput = 257;  // Py_file_input
  void* result =
      names_ ? python_.run_string(code.c_str(), kFileInput, names_, names_, nullptr) : nullptr;
  python_.decref(result);
  python_.clear_error();
  return result != nullptr;
}

std::optional<Bytes> PythonScript::number(const char* name) const {
  void* value = names_ ? python_.dict_item(names_, name) : nullptr;
  return value ? std::optional<Bytes>(std::max(python_.as_long_long(value), 0LL)) : std::nullopt;
}

HelperThread::Outcome run_with_gil(const PythonApi& python, HelperThread& helper, Millis patience,
                                   const std::function<void(HelperThread::Job&)>& work) {
  return helper.run(
      [work, &python](HelperThread::Job& job) {
        if (!python.running()) return;
        const int gil = python.ensure_gil();
        best_effort([&] { work(job); });
        python.release_gil(gil);
      },
      patience);
}

}  // namespace gpucap
