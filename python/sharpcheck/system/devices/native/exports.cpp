// The entry points for Python and .NET. Those that can fail return null, or the message of what went wrong.
#include "generator.h"
#include "libtorch.h"
#include "memory.h"
#include "registration.h"
#include "runtime.h"

#define SHARPCHECK_EXPORT extern "C" __attribute__((visibility("default")))

namespace devices = sharpcheck::devices;

namespace {

template <class Action>
const char* error_of(Action action) {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.msg();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

void take_over() {
  devices::register_device_guard();
  c10::SetAllocator(c10::kCUDA, devices::gpu_allocator(-1), std::numeric_limits<uint8_t>::max());
  devices::register_kernels();
  devices::libtorch::initialize_cuda();
}

}  // namespace

// Python reads this from the file, since loading it with another libtorch may crash.
SHARPCHECK_EXPORT const char sharpcheck_devices_built_for[] = "built for libtorch " TORCH_VERSION;

// The whole installation, for a process without Python. After libtorch is loaded, and before anything uses it.
SHARPCHECK_EXPORT const char* sharpcheck_devices_install(int count) {
  return error_of([&] {
    devices::register_hooks(count);
    take_over();
    for (c10::DeviceIndex index = 0; index < count; ++index) {
      devices::set_default_generator(devices::new_generator({c10::kCUDA, index}));
    }
    devices::seed_default_generators();
  });
}

// `states` has room for two words for each GPU.
SHARPCHECK_EXPORT void sharpcheck_devices_generators(uint64_t* states) {
  devices::read_default_generators(states);
}

// Python installs in steps. This one comes before `import torch`, which asks libtorch about CUDA.
SHARPCHECK_EXPORT const char* sharpcheck_devices_announce(int count) {
  return error_of([&] { devices::register_hooks(count); });
}

// After `import torch`, which in a CUDA build registers the real guard, allocator and kernels.
SHARPCHECK_EXPORT const char* sharpcheck_devices_take_over() {
  return error_of(take_over);
}

SHARPCHECK_EXPORT const char* sharpcheck_devices_seed_generators() {
  return error_of(devices::seed_default_generators);
}

// Python makes the default generators, because only libtorch_python could wrap ones that were made here.
SHARPCHECK_EXPORT const char* sharpcheck_devices_set_default_generator(c10::GeneratorImpl* generator) {
  return error_of([&] {
    devices::set_default_generator(at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator)));
  });
}

SHARPCHECK_EXPORT const char* sharpcheck_devices_resize_storage(c10::StorageImpl* storage, size_t size) {
  return error_of([&] { devices::resize_gpu_storage(*storage, size); });
}

// `use` has room for the bytes that are allocated, and for their peak.
SHARPCHECK_EXPORT void sharpcheck_devices_memory(int index, devices::MemoryUse* use) {
  *use = devices::memory_use(index);
}

SHARPCHECK_EXPORT void sharpcheck_devices_reset_peak(int index) {
  devices::reset_peak(index);
}

SHARPCHECK_EXPORT void sharpcheck_devices_limit_memory(int64_t bytes) {
  devices::limit_memory(bytes);
}

SHARPCHECK_EXPORT void sharpcheck_devices_count_memory(int is_on) {
  devices::count_memory(is_on);
}
