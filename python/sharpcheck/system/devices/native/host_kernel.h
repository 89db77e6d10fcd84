#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "adaptations.h"
#include "device_rules.h"
#include "dtype_rules.h"

namespace sharpcheck::devices {

// The ops that a CPU kernel calls are its own business. Neither autograd nor the CPU's autocast may act on them.
constexpr c10::DispatchKeySet kHiddenFromKernels =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;

// Calls the CPU's counterpart of the kernel that `keys` select, with the arguments as they are.
void call_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

// Serves one op on a GPU: checks CUDA's rules, then runs the CPU kernel on aliases of the arguments.
class HostKernel final : public c10::OperatorKernel {
 public:
  explicit HostKernel(const c10::FunctionSchema& schema);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const;

 private:
  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
           std::optional<c10::ScalarType> widened) const;
  c10::Device take_device(c10::IValue* arguments, size_t count) const;

  Adaptation adapt_;
  DeviceRule device_rule_;
  DtypeRule dtype_rule_;
  std::optional<int> device_position_;
  std::optional<int> pin_memory_position_;
  std::optional<int> generator_position_;
};

}  // namespace sharpcheck::devices
