#include "portable_draws.h"

#include "arguments.h"
#include "host_kernel.h"
#include "libtorch.h"

namespace sharpcheck::devices {
namespace {

using Generator = libtorch::Optional<at::Generator>;

// Fills `self` through other ops. False leaves the call to the CPU's kernel, which also has the words for a bad one.
using Fill = bool (*)(const at::Tensor& self, c10::ArrayRef<c10::IValue> parameters, const Generator& generator);

// The op takes (self, parameters..., generator), and returns self.
template <Fill fill>
void fill_portably(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto arguments = torch::jit::last(*stack, count);
  const c10::impl::ExcludeDispatchKeyGuard hide(kHiddenFromKernels);
  if (fill(arguments[0].toTensor(), arguments.slice(1, count - 2), arguments.back().toOptional<at::Generator>())) {
    return torch::jit::drop(*stack, count - 1);
  }
  HostKernel(op.schema())(op, keys, stack);
}

// (p). MKL is not used for a tensor of probabilities.
bool fill_bernoulli(const at::Tensor& self, c10::ArrayRef<c10::IValue> parameters, const Generator& generator) {
  const double probability = parameters[0].toDouble();
  if (!(probability >= 0 && probability <= 1)) return false;
  self.bernoulli_(self.new_full({}, probability, c10::kDouble), generator);
  return true;
}

// (lambda)
bool fill_exponential(const at::Tensor& self, c10::ArrayRef<c10::IValue> parameters, const Generator& generator) {
  const double rate = parameters[0].toDouble();
  if (!(rate > 0) || !self.is_floating_point()) return false;
  const at::Tensor uniform = self.to(c10::kDouble, /*non_blocking=*/false, /*copy=*/true).uniform_(0, 1, generator);
  self.copy_(uniform.neg_().log1p_().mul_(-1 / rate));
  return true;
}

// (from, to) or (to). Ranges from 2^28 on take 64 bits for each value, which once began at 2^32.
bool fill_integers(const at::Tensor& self, c10::ArrayRef<c10::IValue> parameters, const Generator& generator) {
  if (parameters.back().isNone()) return false;
  const int64_t from = parameters.size() == 2 ? parameters[0].toInt() : 0, to = parameters.back().toInt();
  const uint64_t range = static_cast<uint64_t>(to) - static_cast<uint64_t>(from);
  const bool fits = self.scalar_type() == c10::kLong ||
                    (self.scalar_type() == c10::kInt && from >= INT32_MIN && to <= int64_t{INT32_MAX} + 1);
  if (!fits || from >= to || range < uint64_t{1} << 28 || range >= uint64_t{1} << 32) return false;
  const at::Tensor bits = self.to(c10::kLong, /*non_blocking=*/false, /*copy=*/true).random_(INT64_MIN, {}, generator);
  // The bits are an unsigned number, so a negative one is 2^64 more.
  const auto divisor = static_cast<int64_t>(range), wrapped = static_cast<int64_t>(-range % range);
  self.copy_(bits.remainder(divisor).add_(bits.lt(0).mul(wrapped)).remainder_(divisor).add_(from));
  return true;
}

// (self, num_samples, replacement, generator, out...). Without replacement, the CPU's kernel only calls other ops, and
// draws with exponential_. Given the GPU's tensors, it reaches the one above.
void draw_multinomial(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  c10::IValue* arguments = &*(stack->end() - op.schema().arguments().size());
  if (arguments[2].toBool() && arguments[1].toInt() != 1) return HostKernel(op.schema())(op, keys, stack);
  arguments[2] = false;
  const c10::impl::ExcludeDispatchKeyGuard hide(kHiddenFromKernels);
  call_cpu_kernel(op, keys, stack);
}

}  // namespace

std::optional<c10::KernelFunction> portable_draw_for(const c10::FunctionSchema& schema) {
  if constexpr (libtorch::kHasOlderDraws) {
    using Kernel = c10::KernelFunction;
    const std::string name = c10::toString(schema.operator_name());
    if (name == "aten::bernoulli_.float") return Kernel::makeFromBoxedFunction<fill_portably<fill_bernoulli>>();
    if (name == "aten::exponential_") return Kernel::makeFromBoxedFunction<fill_portably<fill_exponential>>();
    if (is_one_of(name, {"aten::random_.from", "aten::random_.to"})) {
      return Kernel::makeFromBoxedFunction<fill_portably<fill_integers>>();
    }
    if (family_of(schema) == "multinomial") return Kernel::makeFromBoxedFunction<draw_multinomial>();
  }
  return std::nullopt;
}

}  // namespace sharpcheck::devices
