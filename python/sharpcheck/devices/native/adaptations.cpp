#include "adaptations.h"

#include "arguments.h"

namespace sharpcheck::devices {
namespace {

// (self, dim, half_to_float). softmax leaves that conversion to the kernel only on CUDA.
ResultCast widen_softmax_input(const c10::FunctionSchema&, c10::IValue* arguments) {
  if (arguments[2].toBool()) {
    arguments[0] = arguments[0].toTensor().to(c10::kFloat);
    arguments[2] = false;
  }
  return std::nullopt;
}

// (grad_output, output, dim, input_dtype)
ResultCast narrow_softmax_grad(const c10::FunctionSchema&, c10::IValue* arguments) {
  const bool half_to_float =
      arguments[0].toTensor().scalar_type() == c10::kFloat && arguments[3].toScalarType() == c10::kHalf;
  if (!half_to_float) return std::nullopt;
  arguments[3] = c10::kFloat;
  return c10::kHalf;
}

// cuBLAS has no integer products.
ResultCast refuse_integers(const c10::FunctionSchema& schema, c10::IValue* arguments) {
  const at::Tensor& factor = arguments[1].toTensor();
  if (!factor.is_cuda() || factor.numel() == 0 || !c10::isIntegralType(factor.scalar_type(), true)) return std::nullopt;
  const std::string_view family = family_of(schema);
  const char* kernel = is_one_of(family, {"mm", "addmm", "addbmm"}) ? "addmm_cuda"
                       : is_one_of(family, {"bmm", "baddbmm"})      ? "baddbmm_cuda"
                       : family == "addmv"                          ? "addmv_impl_cuda"
                                                                    : "dot";
  C10_THROW_ERROR(NotImplementedError, c10::str('"', kernel, "\" not implemented for '", factor.scalar_type(), "'"));
}

// (self, b, rcond, driver, outputs...)
ResultCast use_gels_driver(const c10::FunctionSchema&, c10::IValue* arguments) {
  TORCH_CHECK(arguments[3].isNone() || arguments[3].toStringView() == "gels",
              "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA");
  arguments[3] = "gels";
  return std::nullopt;
}

// (A, full_matrices, compute_uv, driver, outputs...). cuSOLVER's drivers are ways to reach the same result.
ResultCast drop_svd_driver(const c10::FunctionSchema&, c10::IValue* arguments) {
  arguments[3] = c10::IValue();
  return std::nullopt;
}

// (self, bins, min, max). Only CUDA counts integers.
ResultCast widen_histogram_input(const c10::FunctionSchema&, c10::IValue* arguments) {
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/false)) return std::nullopt;
  arguments[0] = arguments[0].toTensor().to(c10::kDouble);
  return dtype;
}

// (self, mask, value). A GPU's value alone selects CUDA's kernel, which cannot fill a CPU tensor.
ResultCast refuse_filling_cpu_tensor(const c10::FunctionSchema&, c10::IValue* arguments) {
  TORCH_CHECK(arguments[0].toTensor().is_cuda() || arguments[1].toTensor().is_cuda(),
              "masked_fill_: Expected inputs to be on same device");
  return std::nullopt;
}

// (self, indices, values, accumulate, unsafe). Assigning one CPU value through a mask becomes masked_fill_, so the
// value need not be 0-dim.
ResultCast read_masked_value_as_scalar(const c10::FunctionSchema&, c10::IValue* arguments) {
  const at::Tensor& values = arguments[2].toTensor();
  if (values.dim() == 0 || !values.is_cpu() || values.numel() != 1 || arguments[3].toBool()) return std::nullopt;
  int indices = 0, masks = 0;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) {
    ++indices;
    const bool is_mask = index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
    masks += is_mask && index.device() == arguments[0].toTensor().device();
  });
  if (indices == 1 && masks == 1) arguments[2] = values.reshape({});
  return std::nullopt;
}

}  // namespace

Adaptation adaptation_for(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  const std::string& overload = schema.overload_name();
  if (is_one_of(family, {"_softmax", "_log_softmax"})) return widen_softmax_input;
  if (is_one_of(family, {"_softmax_backward_data", "_log_softmax_backward_data"}) && overload.empty()) {
    return narrow_softmax_grad;
  }
  if (is_one_of(family, {"mm", "addmm", "addbmm", "bmm", "baddbmm", "addmv", "dot", "vdot"})) return refuse_integers;
  if (family == "linalg_lstsq") return use_gels_driver;
  if (family == "_linalg_svd") return drop_svd_driver;
  if (family == "histc" && overload.empty()) return widen_histogram_input;
  if (family == "masked_fill" && overload == "Tensor") return refuse_filling_cpu_tensor;
  if (family == "_index_put_impl") return read_masked_value_as_scalar;
  return nullptr;
}

}  // namespace sharpcheck::devices
