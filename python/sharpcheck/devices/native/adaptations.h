// Ops whose CUDA kernel accepts other arguments than the CPU's.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

namespace sharpcheck::devices {

using ResultCast = std::optional<c10::ScalarType>;

// Edits or refuses the arguments before the CPU kernel sees them. Returns a dtype if the result needs a cast.
using Adaptation = ResultCast (*)(const c10::FunctionSchema& schema, c10::IValue* arguments);

// Null for most ops.
Adaptation adaptation_for(const c10::FunctionSchema& schema);

}  // namespace sharpcheck::devices
