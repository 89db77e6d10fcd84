// An op's generated CUDA wrapper demands one device for all its tensors, unless native_functions.yaml marks the op
// `device_check: NoCheck`. The tables here hold what the kernels of those marked ops accept.
#include "device_rules.h"

#include <ATen/core/op_registration/adaption.h>

#include "arguments.h"
#include "libtorch.h"

namespace sharpcheck::devices {
namespace {

// Either input of these may be a CPU scalar. gcd, logaddexp, nextafter and others look alike, but are not marked.
bool is_binary_with_scalars(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  if (is_one_of(family, {"clamp_max", "clamp_min"})) return schema.overload_name() == "Tensor_out";
  if (family.rfind("special_", 0) == 0 && family.find("_polynomial_") != family.npos) return true;
  return is_one_of(family, {
      "add", "sub", "rsub", "mul", "div", "floor_divide", "fmod", "remainder", "pow",
      "eq", "ne", "ge", "gt", "le", "lt", "maximum", "minimum", "fmax", "fmin",
      "logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor",
      "bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__ilshift__", "__rshift__", "__irshift__",
      "atan2", "copysign", "heaviside", "hypot", "xlogy", "special_xlog1py", "special_zeta"});
}

struct Exemption {
  std::string_view family;
  std::string_view argument;
  Placement placement;
};

constexpr Exemption kExemptions[] = {
    {"addcmul", "tensor2", Placement::kCpuScalar},
    {"lerp", "weight", Placement::kCpuScalar},
    {"where", "condition", Placement::kCpuScalar},
    {"where", "self", Placement::kCpuScalar},
    {"where", "other", Placement::kCpuScalar},
    {"_fused_adagrad", "lr", Placement::kCpuScalar},
    {"_fused_adam", "lr", Placement::kCpuScalar},
    {"_fused_adamw", "lr", Placement::kCpuScalar},
    {"_fused_sgd", "lr", Placement::kCpuScalar},
    // These kernels refuse a value that is not 0-dim, in their own words.
    {"fill", "value", Placement::kAnywhere},
    {"index_fill", "value", Placement::kAnywhere},
    {"masked_fill", "value", Placement::kAnywhere},
    {"index", "indices", Placement::kIndices},
    {"_index_put_impl", "indices", Placement::kAnywhere},
    {"_index_put_impl", "values", Placement::kAnyScalar},
    {"bernoulli", "p", Placement::kAnywhere},
    {"copy", "src", Placement::kAnywhere},
    {"copy_sparse_to_sparse", "src", Placement::kAnywhere},
    {"_nested_from_padded", "cpu_nested_shape_example", Placement::kAnywhere},
};

Placement placement_of(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  if (is_written(argument)) return Placement::kSameDevice;
  if (is_binary_with_scalars(schema)) return Placement::kCpuScalar;
  for (const Exemption& exemption : kExemptions) {
    if (exemption.family == family_of(schema) && exemption.argument == argument.name()) return exemption.placement;
  }
  return Placement::kSameDevice;
}

Checker checker_of(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  if (is_one_of(family, {"convolution", "_convolution"})) return Checker::kConvolution;
  if (family == "masked_fill") return Checker::kMaskedFill;
  const bool iterates = is_binary_with_scalars(schema) || is_one_of(family, {
      "addcdiv", "addcmul", "lerp", "where", "binomial", "index_fill", "_index_put_impl",
      "binary_cross_entropy", "mse_loss", "smooth_l1_loss"});
  return iterates ? Checker::kIterator : Checker::kWrapper;
}

bool can_hold_tensors(const c10::Type& type) {
  if (type.kind() == c10::TypeKind::TensorType) return true;
  const auto parts = type.containedTypes();
  return std::any_of(parts.begin(), parts.end(), [](const c10::TypePtr& part) { return can_hold_tensors(*part); });
}

}  // namespace

DeviceRule::DeviceRule(const c10::FunctionSchema& schema)
    : checker_(checker_of(schema)),
      wrapper_name_("wrapper_CUDA_" + schema.name().substr(schema.name().rfind(':') + 1)) {
  // `where` moves its CPU scalars to the GPU itself. TensorIterator can pass a kernel only one.
  if (family_of(schema) == "where") cpu_scalar_limit_ = 3;
  for (const bool outputs : {true, false}) {
    for (size_t position = 0; position < schema.arguments().size(); ++position) {
      const c10::Argument& argument = schema.arguments()[position];
      if (argument.is_out() != outputs || !can_hold_tensors(*argument.type())) continue;
      const Placement placement = placement_of(schema, argument);
      if (placement != Placement::kAnywhere) operands_.push_back({position, argument.name(), placement});
    }
  }
}

// The tensor that the others must agree with: the first one, except that TensorIterator prefers one on a GPU.
const at::Tensor* DeviceRule::leading_tensor(c10::ArrayRef<c10::IValue> arguments) const {
  const at::Tensor* leader = nullptr;
  for (const Operand& operand : operands_) {
    for_each_tensor(arguments[operand.position], [&](const at::Tensor& tensor) {
      if (operand.placement == Placement::kAnyScalar && tensor.dim() == 0) return;
      if (!leader || (checker_ == Checker::kIterator && leader->is_cpu() && tensor.is_cuda())) leader = &tensor;
    });
    if (leader && leader->is_cuda()) break;
  }
  return leader;
}

std::optional<c10::Device> DeviceRule::check(c10::ArrayRef<c10::IValue> arguments) const {
  const at::Tensor* leader = leading_tensor(arguments);
  if (!leader) return std::nullopt;
  const c10::Device device = leader->device();
  int cpu_scalars = 0;
  for (const Operand& operand : operands_) {
    for_each_tensor(arguments[operand.position], [&](const at::Tensor& tensor) {
      if (tensor.device() == device) return;
      if (operand.placement == Placement::kIndices && tensor.is_cpu()) return;
      if (operand.placement == Placement::kAnyScalar && tensor.dim() == 0) return;
      if (operand.placement == Placement::kCpuScalar && tensor.is_cpu() && tensor.dim() == 0 &&
          ++cpu_scalars <= cpu_scalar_limit_) {
        return;
      }
      refuse(*leader, tensor, operand);
    });
  }
  return device;
}

void DeviceRule::refuse(const at::Tensor& leader, const at::Tensor& stray, const Operand& operand) const {
  TORCH_CHECK(operand.placement != Placement::kIndices,
              "indices should be either on cpu or on the same device as the indexed tensor (", leader.device(), ")");
  TORCH_CHECK(checker_ != Checker::kMaskedFill, "expected self and mask to be on the same device, but got mask on ",
              stray.device(), " and self on ", leader.device());
  TORCH_CHECK(checker_ != Checker::kConvolution || leader.is_cuda() == stray.is_cuda(), "Input type (",
              leader.toString(), ") and ", operand.name, " type (", stray.toString(), ") should be the same");
  if (checker_ != Checker::kIterator) {
    libtorch::Optional<c10::Device> common = leader.device();
    c10::impl::check_and_update_common_device(common, stray, wrapper_name_.c_str(), operand.name.c_str());
  }
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ",
              leader.device(), " and ", stray.device(), "!");
}

}  // namespace sharpcheck::devices
