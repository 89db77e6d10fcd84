// Ops whose CUDA kernel accepts other arguments than the CPU's.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "conversions.h"

namespace sharpcheck::devices {

// Edits or refuses the arguments before the CPU kernel sees them.
using Adaptation = void (*)(c10::IValue* arguments, Conversions& conversions);

// Null for most ops.
Adaptation adaptation_for(const c10::FunctionSchema& schema);

}  // namespace sharpcheck::devices
