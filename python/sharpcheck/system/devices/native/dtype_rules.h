#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string_view>
#include <vector>

#include "conversions.h"

namespace sharpcheck::devices {

// A row of dtype_table.inc.
struct KernelDtypes {
  std::string_view family;
  std::string_view reduction;  // The op's `reduce` argument, if it has one in words.
  std::vector<c10::ScalarType> missing_on_cuda;
  std::vector<c10::ScalarType> only_on_cuda;
};

// Lets the CPU's kernel compute a call in a wider dtype than `dtype`.
void widen(const c10::FunctionSchema& schema, c10::IValue* arguments, c10::ScalarType dtype, Conversions& conversions);

// The dtypes in which one op's CUDA kernel differs from its CPU kernel.
class DtypeRule {
 public:
  explicit DtypeRule(const c10::FunctionSchema& schema);

  // Throws if CUDA lacks the call's dtype, and widens the call if only the CPU does.
  void apply(const c10::FunctionSchema& schema, c10::IValue* arguments, Conversions& conversions) const;

 private:
  std::vector<const KernelDtypes*> rows_;  // Empty for most ops.
  std::optional<int> reduction_position_;
};

}  // namespace sharpcheck::devices
