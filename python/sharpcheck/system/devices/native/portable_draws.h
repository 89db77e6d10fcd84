// Makes a GPU's draws the same function of seed and offset on every libtorch, where the CPU's kernels have changed.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

namespace sharpcheck::devices {

// None for most ops, and for all of them on a libtorch that draws as 2.10 does.
std::optional<c10::KernelFunction> portable_draw_for(const c10::FunctionSchema& schema);

}  // namespace sharpcheck::devices
