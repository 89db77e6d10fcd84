#include "runtime.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>
#include <limits>
#include <utility>

#include "generator.h"
#include "libtorch.h"
#include "memory.h"
#include "unsupported.h"

namespace sharpcheck::devices {
namespace {

constexpr int kMostGpus = std::numeric_limits<c10::DeviceIndex>::max();

c10::DeviceIndex gpu_count = 0;
thread_local c10::DeviceIndex current_index = 0;
thread_local std::array<c10::StreamId, kMostGpus> current_streams{};

// Every op has finished when it returns. So a stream is only a name, and an event is only a time.
class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;

 public:
  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return gpu_count; }
  c10::Device getDevice() const override { return gpu(-1); }
  void setDevice(c10::Device device) const override { current_index = gpu(device.index()).index(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {c10::kCUDA, std::exchange(current_index, gpu(device.index()).index())};
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index() && device.index() < gpu_count) current_index = device.index();
  }
  void synchronizeDevice(c10::DeviceIndex index) const OVERRIDE_IF_PRESENT { gpu(index); }

  c10::Stream getStream(c10::Device device) const NOEXCEPT_BEFORE_2_7 override {
    device = gpu(device.index());
    return c10::Stream(c10::Stream::UNSAFE, device, current_streams[device.index()]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, gpu(device.index()));
  }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const OVERRIDE_IF_PRESENT {
    static std::atomic<c10::StreamId> last_id{0};
    return c10::Stream(c10::Stream::UNSAFE, gpu(device.index()), ++last_id);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const NOEXCEPT_BEFORE_2_7 override {
    const c10::Stream previous = getStream(stream.device());
    current_streams[previous.device_index()] = stream.id();
    return previous;
  }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeStream(const c10::Stream&) const override {}

  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (*event == nullptr) *event = new Clock::time_point;
    time_of(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const OVERRIDE_IF_PRESENT {
    return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const OVERRIDE_IF_PRESENT {}

 private:
  static Clock::time_point& time_of(void* event) { return *static_cast<Clock::time_point*>(event); }
};

// cuDNN, MAGMA and cuSOLVER keep the default answer, absent, which steers composite ops to portable code.
class Hooks final : public libtorch::CudaHooks {
 public:
  void init() const override {}
  bool isBuilt() const OVERRIDE_IF_PRESENT { return true; }
  bool isAvailable() const OVERRIDE_IF_PRESENT { return gpu_count > 0; }
  bool hasCUDA() const override { return gpu_count > 0; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return index < gpu_count; }
  std::string showConfig() const override { return "  - Virtual GPUs, served by the CPU kernels\n"; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }

  int getNumGPUs() const override { return gpu_count; }
  c10::DeviceIndex deviceCount() const OVERRIDE_IF_PRESENT { return gpu_count; }
  c10::DeviceIndex current_device() const override { return gpu_count > 0 ? current_index : -1; }
  c10::DeviceIndex getCurrentDevice() const OVERRIDE_IF_PRESENT { return current_device(); }
  void setCurrentDevice(c10::DeviceIndex index) const OVERRIDE_IF_PRESENT { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const OVERRIDE_IF_PRESENT {
    return index < 0 ? -1 : std::exchange(current_index, gpu(index).index());
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const OVERRIDE_IF_PRESENT {
    return exchangeDevice(index);
  }
  void deviceSynchronize(c10::DeviceIndex index) const override { gpu(index); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(gpu(index));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const OVERRIDE_IF_PRESENT { return new_generator(gpu(index)); }

  c10::Allocator* getCUDADeviceAllocator() const override { return gpu_allocator(-1); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Device getDeviceFromPtr(void*) const override { throw_unsupported("Finding the device of a raw pointer"); }
};

}  // namespace

c10::Device gpu(c10::DeviceIndex index) {
  TORCH_CHECK(gpu_count > 0, "No CUDA GPUs are available");
  TORCH_CHECK(index < gpu_count, "CUDA error: invalid device ordinal\ncuda:", int{index},
              " was asked for, and the last virtual GPU is cuda:", gpu_count - 1, ".");
  return {c10::kCUDA, index < 0 ? current_index : index};
}

void register_hooks(int count) {
  static bool is_registered = false;
  TORCH_CHECK(count >= 0 && count <= kMostGpus, "The number of virtual GPUs must be from 0 to ", kMostGpus, ", not ",
              count, ".");
  TORCH_CHECK(!std::exchange(is_registered, true), "This process already has virtual GPUs.");
  gpu_count = static_cast<c10::DeviceIndex>(count);
  // libtorch keeps the first hooks that it makes, just below. So a CUDA build that comes later may take the entry over,
  // where it would complain on standard error if ours outranked it.
  auto* registry = at::CUDAHooksRegistry();
  registry->Register("CUDAHooks", [](at::CUDAHooksArgs) { return std::make_unique<Hooks>(); },
                     registry->Has("CUDAHooks") ? c10::REGISTRY_PREFERRED : c10::REGISTRY_FALLBACK);
  TORCH_CHECK(dynamic_cast<const Hooks*>(&at::detail::getCUDAHooks()), "libtorch has already looked for GPUs");
}

void register_device_guard() {
  const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCUDA, new DeviceGuard);
}

}  // namespace sharpcheck::devices
