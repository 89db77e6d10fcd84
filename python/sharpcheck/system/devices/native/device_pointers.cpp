// Stands between .NET and TorchSharp's native library, so that the CPU cannot reach a GPU's memory through a pointer.
// .NET looks every entry point up here, and the loader finds those that are not defined below in TorchSharp's library.
// It asks only that library about a tensor, so one build serves every libtorch.
#include <dlfcn.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#define SHARPCHECK_EXPORT extern "C" __attribute__((visibility("default")))

struct Tensor;
extern "C" int THSTensor_device_type(const Tensor* tensor);
extern "C" int8_t THSTensor_type(const Tensor* tensor);

namespace {

// The values of c10::DeviceType and c10::ScalarType.
constexpr int kCuda = 1, kHalf = 5, kBFloat16 = 15;

// With these bits an address is the kernel's, so using it faults. Offsets and comparisons still work.
constexpr uintptr_t kDeviceBits = 0xFFFF'8000'0000'0000;

struct sigaction dotnet_action;
sem_t touched;
int exit_code = 0;  // Zero if a thread waits for a touch.
std::atomic<bool> has_given_pointer = false;  // Until then, a fault at such an address has another cause.

[[noreturn]] void stop_at_touch() {
  if (exit_code != 0) _exit(exit_code);
  sem_post(&touched);
  while (true) pause();  // The thread that was waiting ends the process.
}

void on_fault(int number, siginfo_t* fault, void* context) {
  const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
  if (has_given_pointer && (address & kDeviceBits) == kDeviceBits) stop_at_touch();
  dotnet_action.sa_sigaction(number, fault, context);
}

// TorchSharp's own function of that name.
#define ORIGINAL(name) \
  ([] { \
    static const auto function = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name)); \
    return function; \
  }())

bool is_on_gpu(const Tensor* tensor) {
  return ORIGINAL(THSTensor_device_type)(tensor) == kCuda;
}

void* as_the_host_sees(const Tensor* tensor, void* data) {
  if (!data || !is_on_gpu(tensor)) return data;
  has_given_pointer = true;
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data) | kDeviceBits);
}

}  // namespace

// These two give C# a pointer.
SHARPCHECK_EXPORT void* THSTensor_data(const Tensor* tensor) {
  return as_the_host_sees(tensor, ORIGINAL(THSTensor_data)(tensor));
}

SHARPCHECK_EXPORT void* THSStorage_data_ptr(const Tensor* tensor) {
  return as_the_host_sees(tensor, ORIGINAL(THSStorage_data_ptr)(tensor));
}

// These two read through one themselves.
SHARPCHECK_EXPORT float THSTensor_data_idx_float16(const Tensor* tensor, int64_t index) {
  if (is_on_gpu(tensor) && ORIGINAL(THSTensor_type)(tensor) == kHalf) stop_at_touch();
  return ORIGINAL(THSTensor_data_idx_float16)(tensor, index);
}

SHARPCHECK_EXPORT float THSTensor_data_idx_bfloat16(const Tensor* tensor, int64_t index) {
  if (is_on_gpu(tensor) && ORIGINAL(THSTensor_type)(tensor) == kBFloat16) stop_at_touch();
  return ORIGINAL(THSTensor_data_idx_bfloat16)(tensor, index);
}

// After .NET has started, since its handler makes exceptions of the other faults.
SHARPCHECK_EXPORT void sharpcheck_pointers_watch() {
  sem_init(&touched, 0, 0);
  sigaction(SIGSEGV, nullptr, &dotnet_action);
  struct sigaction action = dotnet_action;
  action.sa_sigaction = on_fault;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

SHARPCHECK_EXPORT void sharpcheck_pointers_wait_for_touch() {
  while (sem_wait(&touched) != 0) continue;  // A signal has interrupted it.
}

// In place of the two above, for a program that has a process to itself. `code` is not zero.
SHARPCHECK_EXPORT void sharpcheck_pointers_exit_at_touch(int code) {
  exit_code = code;
  sharpcheck_pointers_watch();
}
