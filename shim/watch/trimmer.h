// Gives a process's caches back, by the remedies that a failed call would get.
#pragma once

#include "recover/recovery.h"

namespace gpucap {

class Trimmer {
 public:
  Trimmer(RemedyParts& parts, Recovery& recovery) : parts_(parts), recovery_(recovery) {}

  enum class Request : bool { asked, if_idle };
  enum class Outcome : uint8_t {
    done,
    capturing,  // a stream is being captured
    busy,       // a context is ending, another trim lasts, or a kernel runs and nobody has asked
  };
  // `reason` ends the line in the log. What came back is added to `*released`, if that is given.
  Outcome trim(Request request, const std::string& reason, Bytes* released = nullptr);

  // Spans the end of a context, which a trim must not be using. It waits for a trim that is under
  // way, but only for a second: the trim may need a lock that this thread holds.
  class Excluded : NoCopy {
   public:
    explicit Excluded(Trimmer& trimmer);
    ~Excluded() { --trimmer_.ending_contexts_; }

   private:
    Trimmer& trimmer_;
  };

 private:
  bool has_finished_its_work(const Device& device);
  void report(const Device& device, const Failure& wish, const std::string& reason);

  RemedyParts& parts_;
  Recovery& recovery_;
  std::atomic<bool> is_trimming_{false};
  std::atomic<int> ending_contexts_{0};
};

}  // namespace gpucap
