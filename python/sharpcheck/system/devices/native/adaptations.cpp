#include "adaptations.h"

#include <ATen/Context.h>

#include "arguments.h"

namespace sharpcheck::devices {
namespace {

// (self, dim, half_to_float). softmax leaves that conversion to the kernel only on CUDA.
void widen_softmax_input(c10::IValue* arguments, Conversions& conversions) {
  if (!arguments[2].toBool()) return;
  conversions.convert(arguments[0], c10::kHalf, c10::kFloat);
  arguments[2] = false;
}

// (grad_output, output, dim, input_dtype)
void narrow_softmax_grad(c10::IValue* arguments, Conversions& conversions) {
  if (arguments[0].toTensor().scalar_type() != c10::kFloat || arguments[3].toScalarType() != c10::kHalf) return;
  arguments[3] = c10::kFloat;
  conversions.convert_results(c10::kFloat, c10::kHalf);
}

// (input, ..., weight, bias). Only the CPU's layer norm and group norm take float32 weights for a narrower input.
template <size_t weight>
void require_one_dtype(c10::IValue* arguments, Conversions&) {
  const at::Tensor& input = arguments[0].toTensor();
  if (input.numel() == 0) return;
  for (const size_t position : {weight, weight + 1}) {
    for_each_tensor(arguments[position], [&](const at::Tensor& parameter) {
      // The device rule speaks of a parameter that is elsewhere.
      TORCH_CHECK(parameter.dtype() == input.dtype() || parameter.device() != input.device(), "expected scalar type ",
                  input.scalar_type(), " but found ", parameter.scalar_type());
    });
  }
}

std::optional<c10::ScalarType> dtype_if_given(const c10::IValue& argument) {
  std::optional<c10::ScalarType> dtype;
  for_each_tensor(argument, [&](const at::Tensor& tensor) { dtype = tensor.scalar_type(); });
  return dtype;
}

// (input, weight, bias, running_mean, running_var). cuDNN and the CPU want the statistics in the weight's dtype, and
// CUDA's own kernel takes them in any.
void widen_batch_norm(c10::IValue* arguments, Conversions& conversions) {
  const c10::ScalarType input = arguments[0].toTensor().scalar_type();
  const auto weight = dtype_if_given(arguments[1]), statistics = dtype_if_given(arguments[3]);
  if (!statistics || statistics == weight.value_or(input) || !c10::isFloatingType(input)) return;
  const bool is_narrow = c10::isReducedFloatingType(input);
  const bool cpu_takes_it = !weight && is_narrow && statistics == c10::kFloat;
  const bool has_bad_weight = weight && weight != input && !(is_narrow && weight == c10::kFloat);
  const bool goes_to_cudnn = weight && dtype_if_given(arguments[2]) && arguments[0].toTensor().dim() >= 3 &&
                             (!is_narrow || (input == c10::kHalf && weight == c10::kFloat)) &&
                             at::globalContext().userEnabledCuDNN();
  if (cpu_takes_it || has_bad_weight || goes_to_cudnn) return;
  const c10::ScalarType wide = is_narrow ? c10::kFloat : input;
  for (const size_t position : {0, 1, 2}) conversions.convert(arguments[position], input, wide);
  for (const size_t position : {3, 4}) conversions.convert(arguments[position], *statistics, wide, /*written=*/true);
  conversions.convert_results(wide, input);
}

// (self, dims, normalization, last). Only the transform to a real signal has the last dimension's size as `last`.
void require_powers_of_two(c10::IValue* arguments, Conversions&) {
  const at::Tensor& signal = arguments[0].toTensor();
  if (signal.scalar_type() != c10::kHalf && signal.scalar_type() != c10::kComplexHalf) return;
  std::vector<int64_t> sizes = arguments[1].toIntVector();
  for (int64_t& each : sizes) each = signal.size(each);
  if (arguments[3].isInt() && !sizes.empty()) sizes.back() = arguments[3].toInt();
  TORCH_CHECK(std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return (size & (size - 1)) == 0; }),
              "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, but got "
              "a signal size of ", c10::IntArrayRef(sizes));
}

// (self, b, rcond, driver, outputs...)
void use_gels_driver(c10::IValue* arguments, Conversions&) {
  TORCH_CHECK(arguments[3].isNone() || arguments[3].toStringView() == "gels",
              "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA");
  arguments[3] = "gels";
}

// (A, full_matrices, compute_uv, driver, outputs...). cuSOLVER's drivers are ways to reach the same result.
void drop_svd_driver(c10::IValue* arguments, Conversions&) {
  arguments[3] = c10::IValue();
}

// (self, bins, min, max). Only CUDA counts integers.
void widen_histogram_input(c10::IValue* arguments, Conversions& conversions) {
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/false)) return;
  conversions.convert(arguments[0], dtype, c10::kDouble);
  conversions.convert_results(c10::kDouble, dtype);
}

// (self, mask, value). A GPU's value alone selects CUDA's kernel, which cannot fill a CPU tensor.
void refuse_filling_cpu_tensor(c10::IValue* arguments, Conversions&) {
  TORCH_CHECK(arguments[0].toTensor().is_cuda() || arguments[1].toTensor().is_cuda(),
              "masked_fill_: Expected inputs to be on same device");
}

// (self, indices, values, accumulate, unsafe). Assigning one CPU value through a mask becomes masked_fill_, so the
// value need not be 0-dim.
void read_masked_value_as_scalar(c10::IValue* arguments, Conversions&) {
  const at::Tensor& values = arguments[2].toTensor();
  if (values.dim() == 0 || !values.is_cpu() || values.numel() != 1 || arguments[3].toBool()) return;
  int indices = 0, masks = 0;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) {
    ++indices;
    const bool is_mask = index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
    masks += is_mask && index.device() == arguments[0].toTensor().device();
  });
  if (indices == 1 && masks == 1) arguments[2] = values.reshape({});
}

}  // namespace

Adaptation adaptation_for(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  const std::string& overload = schema.overload_name();
  if (is_one_of(family, {"_softmax", "_log_softmax"})) return widen_softmax_input;
  if (is_one_of(family, {"_softmax_backward_data", "_log_softmax_backward_data"}) && overload.empty()) {
    return narrow_softmax_grad;
  }
  if (family == "native_layer_norm") return require_one_dtype<2>;
  if (family == "native_group_norm") return require_one_dtype<1>;
  if (family == "native_batch_norm") return widen_batch_norm;
  if (is_one_of(family, {"_fft_r2c", "_fft_c2c", "_fft_c2r"})) return require_powers_of_two;
  if (family == "linalg_lstsq") return use_gels_driver;
  if (family == "_linalg_svd") return drop_svd_driver;
  if (family == "histc" && overload.empty()) return widen_histogram_input;
  if (family == "masked_fill" && overload == "Tensor") return refuse_filling_cpu_tensor;
  if (family == "_index_put_impl") return read_masked_value_as_scalar;
  return nullptr;
}

}  // namespace sharpcheck::devices
