#include "dtype_rules.h"

#include "arguments.h"

namespace sharpcheck::devices {
namespace {

using c10::ScalarType;

const std::vector<KernelDtypes>& dtype_table() {
  using namespace c10;
  static const auto* table = new std::vector<KernelDtypes>{
#include "dtype_table.inc"
  };
  return *table;
}

// The dtype that the kernel is chosen by, which is the first tensor's. None if promotion or a `dtype` argument may
// change that, or if a tensor is empty, since kernels then return early. scripts/cuda_dtypes.py decides likewise.
std::optional<ScalarType> dtype_of_call(const c10::FunctionSchema& schema, const c10::IValue* arguments) {
  std::optional<ScalarType> dtype;
  bool is_certain = true;
  for (size_t position = 0; position < schema.arguments().size(); ++position) {
    const c10::Argument& parameter = schema.arguments()[position];
    if (parameter.name() == "dtype" && !arguments[position].isNone()) {
      is_certain &= arguments[position].toScalarType() == dtype;
    }
    for_each_tensor(arguments[position], [&](const at::Tensor& tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
      if (!dtype) dtype = tensor.scalar_type();
      const bool may_select = tensor.scalar_type() == c10::kLong || tensor.scalar_type() == c10::kBool;
      is_certain &= (tensor.scalar_type() == dtype || may_select) && (tensor.numel() > 0 || parameter.is_out());
    });
  }
  return is_certain ? dtype : std::nullopt;
}

// As CUDA's messages have it. The matrix products share kernels.
std::string kernel_name(std::string_view family) {
  if (is_one_of(family, {"mm", "addbmm"})) return "addmm_cuda";
  if (family == "bmm") return "baddbmm_cuda";
  return std::string(family) + "_cuda";
}

bool contains(const std::vector<ScalarType>& dtypes, ScalarType dtype) {
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

}  // namespace

void widen(const c10::FunctionSchema& schema, c10::IValue* arguments, ScalarType dtype, Conversions& conversions) {
  const ScalarType wide = dtype == c10::kBool ? c10::kByte : c10::promoteTypes(dtype, c10::kFloat);
  for (size_t position = 0; position < schema.arguments().size(); ++position) {
    const c10::Argument& parameter = schema.arguments()[position];
    c10::IValue& argument = arguments[position];
    const bool names_dtype = is_one_of(parameter.name(), {"dtype", "input_dtype"}) && !argument.isNone();
    if (names_dtype && argument.toScalarType() == dtype) argument = wide;
    conversions.convert(argument, dtype, wide, is_written(parameter));
  }
  conversions.convert_results(wide, dtype);
  // An FFT or an angle goes between real and complex.
  if (dtype == c10::kHalf) conversions.convert_results(c10::kComplexFloat, c10::kComplexHalf);
  if (dtype == c10::kComplexHalf) conversions.convert_results(c10::kFloat, c10::kHalf);
}

DtypeRule::DtypeRule(const c10::FunctionSchema& schema) {
  const std::string_view family = family_of(schema);
  for (const KernelDtypes& row : dtype_table()) {
    if (row.family == family) rows_.push_back(&row);
  }
  if (!rows_.empty()) reduction_position_ = position_of(schema, "reduce");
}

void DtypeRule::apply(const c10::FunctionSchema& schema, c10::IValue* arguments, Conversions& conversions) const {
  if (rows_.empty()) return;
  const std::optional<ScalarType> dtype = dtype_of_call(schema, arguments);
  if (!dtype) return;
  const bool has_reduction = reduction_position_ && arguments[*reduction_position_].isString();
  const std::string_view reduction =
      has_reduction ? arguments[*reduction_position_].toStringRef() : std::string_view();
  for (const KernelDtypes* row : rows_) {
    if (row->reduction != reduction) continue;
    TORCH_CHECK_NOT_IMPLEMENTED(!contains(row->missing_on_cuda, *dtype), '"', kernel_name(row->family),
                                "\" not implemented for '", *dtype, "'");
    if (contains(row->only_on_cuda, *dtype)) widen(schema, arguments, *dtype, conversions);
  }
}

}  // namespace sharpcheck::devices
