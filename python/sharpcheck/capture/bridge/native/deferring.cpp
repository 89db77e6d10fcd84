// Makes a twin's call on a second core, while the program's thread makes the C# one.
#include "deferring.h"

#include <ATen/Parallel.h>
#include <ATen/SequenceNumber.h>
#include <ATen/ThreadLocalState.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>

namespace sharpcheck {
namespace {

// To be woken takes as long as many a call. So a thread that waits keeps its core for a while, unless another wants it.
constexpr std::chrono::microseconds kLongestSpin(500);
constexpr std::chrono::seconds kLongestLastWait(10);

// Autograd takes the nodes in the order of their numbers, which each thread counts for itself.
void count_nodes_up_to(uint64_t number) {
  while (at::sequence_number::peek() < number) at::sequence_number::get_and_increment();
}

class Helper {
 public:
  Helper() {
    std::thread([this] { serve(); }).detach();
  }

  void keep(PyObject* work) {
    work_ = Object::borrowed(work);
    torch_state_.emplace();
    threads_ = at::get_num_threads();
    next_node_ = at::sequence_number::peek();
    std::fegetenv(&arithmetic_);
    is_kept_ = true;
  }

  void begin() {
    if (std::exchange(is_kept_, false)) set_busy(true);
  }

  void await() {
    wait_until_busy_is(false);
    count_nodes_up_to(std::exchange(next_node_, 0));
  }

  // For a thread that may itself hold the GIL.
  void await_for_a_while() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kLongestLastWait, [&] { return !is_busy_; });
  }

 private:
  [[noreturn]] void serve() {
    PyGILState_Ensure();
    PyThreadState* python = PyEval_SaveThread();
    while (true) {
      wait_until_busy_is(true);
      if (at::get_num_threads() != threads_) at::set_num_threads(threads_);
      std::fesetenv(&arithmetic_);
      count_nodes_up_to(next_node_);
      PyEval_RestoreThread(python);
      work();
      PyEval_SaveThread();
      next_node_ = at::sequence_number::peek();
      set_busy(false);
    }
  }

  void work() {
    const at::ThreadLocalStateGuard guard(*torch_state_);
    const Object work = std::move(work_);
    PyObject* result = PyObject_CallNoArgs(work.get());
    if (!result) PyErr_Print();
    Py_XDECREF(result);
    torch_state_.reset();
  }

  void set_busy(bool is_busy) {
    const std::lock_guard lock(mutex_);
    is_busy_ = is_busy;
    changed_.notify_all();
  }

  void wait_until_busy_is(bool wanted) {
    if (is_busy_ == wanted) return;
    for (const auto end = std::chrono::steady_clock::now() + kLongestSpin; std::chrono::steady_clock::now() < end;) {
      if (is_busy_ == wanted) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_busy_ == wanted; });
  }

  std::atomic<bool> is_busy_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_kept_ = false;
  Object work_;
  // What the program's thread has of its own.
  std::optional<at::ThreadLocalState> torch_state_;
  int threads_ = 0;
  uint64_t next_node_ = 0;
  std::fenv_t arithmetic_{};
};

// Never destroyed, since the process may end in the middle of a call.
Helper* helper = nullptr;
std::terminate_handler usual_ending = nullptr;

// Some of TorchSharp's functions let libtorch's exception end the process. What PyTorch does there belongs in the report.
[[noreturn]] void end_after_twin() {
  helper->await_for_a_while();
  usual_ending();
  std::abort();
}

}  // namespace

Object defer(Arguments arguments) {
  if (!helper) {
    helper = new Helper;
    usual_ending = std::set_terminate(end_after_twin);
  }
  helper->keep(arguments[0]);
  return Object::none();
}

void begin_deferred() {
  if (helper) helper->begin();
}

void await_deferred() {
  if (helper) helper->await();
}

}  // namespace sharpcheck
