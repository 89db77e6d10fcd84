#include "host_kernel.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "arguments.h"
#include "generator.h"
#include "host_aliases.h"
#include "libtorch.h"
#include "runtime.h"
#include "unsupported.h"

namespace sharpcheck::devices {
namespace {

// Whether a CPU kernel refused something that CUDA's kernel is likely to accept.
bool is_limit_of_cpu(std::string_view message) {
  for (const char* sign : {"not implemented for 'Half'", "not implemented for 'BFloat16'",
                           "not implemented for 'ComplexHalf'", "support tensors of type: Half",
                           "support tensors of type: ComplexHalf", "is not implemented on the CPU",
                           "nansum on CPU does not support", "expect input to have scalar type of BFloat16",
                           "not implemented for Half", "only support BFloat16"}) {
    if (message.find(sign) != message.npos) return true;
  }
  return false;
}

std::optional<c10::ScalarType> narrow_dtype_in(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::ScalarType> narrow;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!narrow && tensor.is_cuda() && c10::isReducedFloatingType(tensor.scalar_type())) narrow = tensor.scalar_type();
    });
  }
  return narrow;
}

}  // namespace

void call_cpu_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  using c10::DispatchKey;
  const DispatchKey key = keys.has(DispatchKey::NestedTensor) ? DispatchKey::NestedTensorCPU
                          : keys.has(DispatchKey::Sparse)     ? DispatchKey::SparseCPU
                                                              : DispatchKey::CPU;
  op.redispatchBoxed(c10::DispatchKeySet(key), stack);
}

HostKernel::HostKernel(const c10::FunctionSchema& schema)
    : adapt_(adaptation_for(schema)),
      device_rule_(schema),
      dtype_rule_(schema),
      device_position_(position_of(schema, "device")),
      pin_memory_position_(position_of(schema, "pin_memory")),
      generator_position_(position_of(schema, "generator")) {}

// The device that the op runs on. A factory's `device` argument is changed to the CPU.
c10::Device HostKernel::take_device(c10::IValue* arguments, size_t count) const {
  const c10::Device of_tensors = device_rule_.check(c10::ArrayRef(arguments, count)).value_or(c10::kCPU);
  if (!device_position_ || !arguments[*device_position_].isDevice()) return of_tensors;
  const c10::Device asked = arguments[*device_position_].toDevice();
  if (!asked.is_cuda()) return asked;
  TORCH_CHECK(!pin_memory_position_ || !arguments[*pin_memory_position_].toOptional<bool>().value_or(false),
              "Only dense CPU tensors can be pinned");
  arguments[*device_position_] = c10::Device(c10::kCPU);
  return gpu(asked.index());
}

void HostKernel::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const auto narrow = libtorch::kHasFewerNarrowKernels ? narrow_dtype_in(arguments) : std::nullopt;
  if (!narrow) return run(op, keys, stack, std::nullopt);
  torch::jit::Stack untouched = *stack;
  try {
    return run(op, keys, stack, std::nullopt);
  } catch (const c10::NotImplementedError& error) {
    if (error.msg().find(kUnsupported) == std::string::npos) throw;
  }
  *stack = std::move(untouched);
  run(op, keys, stack, narrow);
}

void HostKernel::run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack,
                     std::optional<c10::ScalarType> widened) const {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const size_t first = stack->size() - parameters.size();
  c10::IValue* arguments = stack->data() + first;
  const c10::impl::ExcludeDispatchKeyGuard hide(kHiddenFromKernels);
  Conversions conversions;
  if (adapt_) adapt_(arguments, conversions);
  const c10::Device device = take_device(arguments, parameters.size());
  if (device.is_cuda()) dtype_rule_.apply(op.schema(), arguments, conversions);
  if (widened) widen(op.schema(), arguments, *widened, conversions);

  std::optional<Draw> draw;
  if (generator_position_ && device.is_cuda()) {
    c10::IValue& generator = arguments[*generator_position_];
    generator = draw.emplace(if_given<at::Generator>(generator), device).host_generator();
  }

  HostAliases aliases;
  for (size_t position = 0; position < parameters.size(); ++position) {
    const bool written = is_written(parameters[position]);
    replace_tensors(arguments[position], [&](const at::Tensor& tensor) { return aliases.alias(tensor, written); });
  }
  try {
    call_cpu_kernel(op, keys, stack);
  } catch (const c10::Error& error) {
    if (device.is_cpu() || !is_limit_of_cpu(error.msg())) throw;
    throw_unsupported(c10::str("This use of ", op.operator_name(), " (", error.msg(), ")"));
  }
  aliases.write_back();
  conversions.write_back();
  for (size_t position = first; position < stack->size(); ++position) {
    replace_tensors((*stack)[position],
                    [&](const at::Tensor& result) { return conversions.restore(aliases.adopt(result, device)); });
  }
}

}  // namespace sharpcheck::devices
