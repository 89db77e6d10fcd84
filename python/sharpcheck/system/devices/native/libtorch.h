// All that differs between libtorch 2.1, 2.5, 2.7 and 2.10. No other file asks for the version.
#pragma once

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>
#include <torch/csrc/api/include/torch/version.h>

#include <optional>
#include <vector>

#define LIBTORCH_SINCE(major, minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= major * 100 + minor)

#if LIBTORCH_SINCE(2, 10)
#include <c10/core/CachingDeviceAllocator.h>
// For a virtual function that some older libtorch lacks, and so never calls.
#define OVERRIDE_IF_PRESENT override
#else
#define OVERRIDE_IF_PRESENT
#endif

#if LIBTORCH_SINCE(2, 7)
#define NOEXCEPT_BEFORE_2_7
#else
#define NOEXCEPT_BEFORE_2_7 noexcept
#endif

#if LIBTORCH_SINCE(2, 5)
#include <ATen/native/transformers/attention.h>
#define CONST_BEFORE_2_5
#else
#include <ATen/native/DispatchStub.h>
#define CONST_BEFORE_2_5 const
namespace at::native {
// libtorch exports it, and leaves its header out.
using fused_sdp_choice_fn = int64_t (*)(const Tensor&, const Tensor&, const Tensor&, const c10::optional<Tensor>&,
                                        double, bool, c10::optional<double>);
DECLARE_DISPATCH(fused_sdp_choice_fn, _fused_sdp_choice_stub);
}  // namespace at::native
#endif

namespace sharpcheck::devices::libtorch {

#if LIBTORCH_SINCE(2, 5)
template <class T>
using Optional = std::optional<T>;

class Allocator : public c10::Allocator {
  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }
};

inline c10::DataPtr& data_ptr_of(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks();
}
#else
template <class T>
using Optional = c10::optional<T>;

using Allocator = c10::Allocator;

inline c10::DataPtr& data_ptr_of(c10::StorageImpl& storage) {
  return storage.mutable_data_ptr();
}
#endif

#if LIBTORCH_SINCE(2, 10)
// There is no cache, and use is not counted.
class DeviceAllocator : public c10::DeviceAllocator {
  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override { return {}; }
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override {}
};
#else
using DeviceAllocator = Allocator;
#endif

#if LIBTORCH_SINCE(2, 7)
using CudaHooks = at::CUDAHooksInterface;

inline void initialize_cuda() {
  at::globalContext().lazyInitDevice(c10::kCUDA);
}
#else
// Leads the old names to today's.
class CudaHooks : public at::CUDAHooksInterface {
  virtual void init() const = 0;
  virtual const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const = 0;

  void initCUDA() const override { init(); }
  const at::Generator& getDefaultCUDAGenerator(c10::DeviceIndex index) const override {
    return getDefaultGenerator(index);
  }
};

inline void initialize_cuda() {
  at::globalContext().lazyInitCUDA();
}
#endif

// With the values of at::SDPBackend, which 2.1's headers lack.
enum class AttentionBackend { kMath, kFlash, kEfficient, kCudnn };

// In the order that CUDA tries them.
inline std::vector<AttentionBackend> enabled_attention_backends() {
  at::Context& context = at::globalContext();
#if LIBTORCH_SINCE(2, 7)
  const auto order = context.sDPPriorityOrder();
#else
  const auto order = {AttentionBackend::kFlash, AttentionBackend::kEfficient, AttentionBackend::kMath,
                      AttentionBackend::kCudnn};
#endif
  std::vector<AttentionBackend> enabled;
  for (const auto each : order) {
    const auto backend = static_cast<AttentionBackend>(each);
    if ((backend == AttentionBackend::kMath && context.userEnabledMathSDP()) ||
#if LIBTORCH_SINCE(2, 5)
        (backend == AttentionBackend::kCudnn && context.userEnabledCuDNNSDP()) ||
#endif
        (backend == AttentionBackend::kFlash && context.userEnabledFlashSDP()) ||
        (backend == AttentionBackend::kEfficient && context.userEnabledMemEfficientSDP())) {
      enabled.push_back(backend);
    }
  }
  return enabled;
}

// Whether scaled_dot_product_attention has its last argument, `enable_gqa`.
constexpr bool kHasGroupedQueries = LIBTORCH_SINCE(2, 5);

// Whether some of the CPU's kernels draw otherwise than 2.10's: from MKL if it is there, or with fewer bits.
constexpr bool kHasOlderDraws = !LIBTORCH_SINCE(2, 7);

// Whether the CPU lacks more kernels for float16 and bfloat16 than dtype_table.inc, which is 2.10's, knows of.
constexpr bool kHasFewerNarrowKernels = !LIBTORCH_SINCE(2, 10);

}  // namespace sharpcheck::devices::libtorch
