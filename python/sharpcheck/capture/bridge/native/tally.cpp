#include "tally.h"

namespace sharpcheck {

Tally::Tally(const Object& partner, Pairs& pairs)
    : pairs_(pairs),
      run_state_(partner["lockstep"]["state"]),
      reach_(partner["lockstep"]["reach"]),
      lock_(partner["busy"]["acquire"]),
      unlock_(partner["busy"]["release"]) {
  check(PyObject_GetBuffer(run_state_["log"]["counts"].get(), &counts_, PyBUF_WRITABLE));
}

// A fault ends the process, so the lock need not be released after one.
void Tally::count(const Object& site, bool runs_module, const Pair* made, const Pair* beside) {
  static const Name last_site("last_site");
  lock_({});
  if (made) pairs_.add(*made, site, beside);
  if (runs_module && !std::exchange(has_run_module_, true)) reach_({site.get()});
  check(PyObject_SetAttr(run_state_.get(), last_site.text, site.get()));
  auto* seen_and_compared = static_cast<int64_t*>(counts_.buf);
  ++seen_and_compared[0];
  ++seen_and_compared[1];
  unlock_({});
}

}  // namespace sharpcheck
