#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace sharpcheck::devices {

// Where CUDA lets an argument's tensors be, other than on the op's device.
enum class Placement {
  kSameDevice,
  kCpuScalar,  // 0-dim on the CPU
  kAnyScalar,  // 0-dim anywhere
  kIndices,    // on the CPU
  kAnywhere,
};

// Which part of PyTorch checks the op's devices. Each has its own wording.
enum class Checker { kWrapper, kIterator, kConvolution, kMaskedFill };

// The devices that one op accepts together.
class DeviceRule {
 public:
  explicit DeviceRule(const c10::FunctionSchema& schema);

  // The device that the op runs on, if a tensor decides it. Throws what CUDA would for a mix that it refuses.
  std::optional<c10::Device> check(c10::ArrayRef<c10::IValue> arguments) const;

 private:
  struct Operand {
    size_t position;
    std::string name;
    Placement placement;
  };

  const at::Tensor* leading_tensor(c10::ArrayRef<c10::IValue> arguments) const;
  [[noreturn]] void refuse(const at::Tensor& leader, const at::Tensor& stray, const Operand& operand) const;

  Checker checker_ = Checker::kWrapper;
  int cpu_scalar_limit_ = 1;
  std::string wrapper_name_;
  std::vector<Operand> operands_;  // Outputs first, which is the order of PyTorch's checks.
};

}  // namespace sharpcheck::devices
