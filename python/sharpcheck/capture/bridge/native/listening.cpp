// What the host calls with each event, on the program's own thread.
#include "listening.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "deferring.h"
#include "repeating.h"

namespace sharpcheck {
namespace {

Object& listener = *new Object;
Object& give_up = *new Object;

bool wants_stack(const int64_t* words) {
  // libtorch keeps the modes for each thread.
  const int modes = c10::GradMode::is_enabled() + 2 * c10::InferenceMode::is_enabled();
  if (is_dealt_with(words, modes)) return false;
  return listener({Object::address(words).get(), Object::integer(modes).get()}).get() == Py_True;
}

// To go on after a fault would pass calls unseen.
[[noreturn]] void end_in_fault() {
  PyObject_CallFunctionObjArgs(give_up.get(), PyErr_GetRaisedException(), nullptr);
  PyErr_Print();
  std::abort();
}

int hear(const int64_t* words) {
  thread_local bool is_known = false;
  await_deferred();
  const PyGILState_STATE before = PyGILState_Ensure();
  // Python would otherwise make and destroy a state for this thread at every event.
  if (!std::exchange(is_known, true)) PyGILState_Ensure();
  try {
    const bool answer = wants_stack(words);
    PyGILState_Release(before);
    begin_deferred();
    return answer;
  } catch (const PythonError&) {
    end_in_fault();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    end_in_fault();
  }
}

}  // namespace

Object listen_with(Arguments arguments) {
  listener = Object::borrowed(arguments[0]);
  give_up = Object::borrowed(arguments[1]);
  return Object::address(reinterpret_cast<void*>(&hear));
}

}  // namespace sharpcheck
