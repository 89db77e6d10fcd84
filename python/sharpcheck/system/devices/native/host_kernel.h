#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "adaptations.h"
#include "device_rules.h"
#include "dtype_rules.h"

namespace sharpcheck::devices {

// Calls the CPU's counterpart of the kernel that `keys` select, with the arguments as they are.
void call_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

// Serves one op on a GPU: checks CUDA's rules, then runs the CPU kernel on aliases of the arguments.
class HostKernel final : public c10::OperatorKernel {
 public:
  explicit HostKernel(const c10::FunctionSchema& schema);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const;

 private:
  c10::Device take_device(c10::IValue* arguments, size_t count) const;

  Adaptation adapt_;
  DeviceRule device_rule_;
  DtypeRule dtype_rule_;
  std::optional<int> device_position_;
  std::optional<int> pin_memory_position_;
  std::optional<int> generator_position_;
};

}  // namespace sharpcheck::devices
