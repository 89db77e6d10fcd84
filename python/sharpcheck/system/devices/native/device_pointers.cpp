// Stands between .NET and TorchSharp's native library, so that the CPU cannot reach a GPU's memory through a pointer.
// .NET looks every entry point up here, and the loader finds those that are not defined below in TorchSharp's library.
#include <ATen/core/TensorBase.h>
#include <dlfcn.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>

#define SHARPCHECK_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// With these bits an address is the kernel's, so using it faults. Offsets and comparisons still work.
constexpr uintptr_t kDeviceBits = 0xFFFF'8000'0000'0000;

struct sigaction dotnet_action;
sem_t touched;
std::atomic<bool> has_given_pointer = false;  // Until then, a fault at such an address has another cause.

[[noreturn]] void stop_at_touch() {
  sem_post(&touched);
  while (true) pause();  // The thread that was waiting ends the process.
}

void on_fault(int number, siginfo_t* fault, void* context) {
  const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
  if (has_given_pointer && (address & kDeviceBits) == kDeviceBits) stop_at_touch();
  dotnet_action.sa_sigaction(number, fault, context);
}

void* as_the_host_sees(const at::TensorBase& tensor, void* data) {
  if (!data || !tensor.is_cuda()) return data;
  has_given_pointer = true;
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data) | kDeviceBits);
}

// TorchSharp's own function of that name.
#define ORIGINAL(name) \
  ([] { \
    static const auto function = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name)); \
    return function; \
  }())

}  // namespace

// These two give C# a pointer.
SHARPCHECK_EXPORT void* THSTensor_data(const at::TensorBase* tensor) {
  return as_the_host_sees(*tensor, ORIGINAL(THSTensor_data)(tensor));
}

SHARPCHECK_EXPORT void* THSStorage_data_ptr(const at::TensorBase* tensor) {
  return as_the_host_sees(*tensor, ORIGINAL(THSStorage_data_ptr)(tensor));
}

// These two read through one themselves.
SHARPCHECK_EXPORT float THSTensor_data_idx_float16(const at::TensorBase* tensor, int64_t index) {
  if (tensor->is_cuda() && tensor->scalar_type() == c10::kHalf) stop_at_touch();
  return ORIGINAL(THSTensor_data_idx_float16)(tensor, index);
}

SHARPCHECK_EXPORT float THSTensor_data_idx_bfloat16(const at::TensorBase* tensor, int64_t index) {
  if (tensor->is_cuda() && tensor->scalar_type() == c10::kBFloat16) stop_at_touch();
  return ORIGINAL(THSTensor_data_idx_bfloat16)(tensor, index);
}

// After .NET has started, since its handler makes exceptions of the other faults.
SHARPCHECK_EXPORT void sharpcheck_pointers_watch() {
  sem_init(&touched, 0, 0);
  sigaction(SIGSEGV, nullptr, &dotnet_action);
  struct sigaction action = dotnet_action;
  action.sa_sigaction = on_fault;
  sigaction(SIGSEGV, &action, nullptr);
}

SHARPCHECK_EXPORT void sharpcheck_pointers_wait_for_touch() {
  while (sem_wait(&touched) != 0) continue;  // A signal has interrupted it.
}
