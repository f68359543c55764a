// Asks the host's Python what no hook can see. Each function runs the scripts of python/ on a
// helper thread. It finds nothing if the caller holds the GIL, or if the GIL is not to be had.
#pragma once

#include "frameworks/framework.h"
#include "os/python_script.h"

namespace gpucap {

// What keeps some of a framework's tensors alive.
struct Keeper {
  Holder holder;
  std::string advice;  // in case it is the culprit; empty if it is nothing unusual
  uint64_t steps;      // how many like parts it has, of which a loop may add one in each step
  uint64_t address;    // of a block that was allocated for one of its tensors, or 0
};

struct Look {
  const Framework* framework = nullptr;
  CacheFigures figures = {};
  Bytes peak = 0;                    // of a pool's use
  Bytes largest = 0;                 // of the tensors that it has held, if that is known
  std::vector<Keeper> keepers = {};  // largest first
  bool is_complete = false;          // there was time to look at everything
};

enum class Depth : uint8_t {
  figures,
  keepers,
  keepers_at_exit,  // the frames of the exception that is ending the program count as running
};

// From the variables `live`, `pinned` and `idle`.
CacheFigures figures_set_by(const PythonScript& script);

// It takes two seconds at most. Nothing for a release of the framework that is not understood.
std::optional<Look> look_inside(const Framework& framework, int device, Depth depth,
                                HelperThread& helper);

// The exception with which Python is ending. Its text is empty if there is none.
struct LastError {
  std::string text;
  std::vector<PythonFrame> frames;  // innermost first
};
LastError read_last_error(HelperThread& helper);

// Gives their names to those of the event's frames that are in a notebook's cells.
void name_notebook_cells(Event& event, HelperThread& helper);

}  // namespace gpucap
