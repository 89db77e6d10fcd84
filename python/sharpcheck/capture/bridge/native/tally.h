#pragma once

#include "pairs.h"

namespace sharpcheck {

// Leaves what Python leaves of a call that agrees: the counts of its Log, its site, and a new tensor's twin.
class Tally {
 public:
  Tally(const Object& partner, Pairs& pairs);

  // `made` and `beside` are as for `Pairs::add`, and may be null.
  void count(const Object& site, bool runs_module, const Pair* made, const Pair* beside);
  void note_event() { has_run_module_ = false; }

 private:
  Pairs& pairs_;
  Object run_state_, reach_, lock_, unlock_;
  Py_buffer counts_;
  // Running a module can begin a step, but only once between two events.
  bool has_run_module_ = false;
};

}  // namespace sharpcheck
