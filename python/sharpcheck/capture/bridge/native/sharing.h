#pragma once

#include "python.h"

namespace sharpcheck {

// As in engine/twins/sharing.py.
constexpr size_t kFewestSharedBytes = 1 << 19;

bool is_copy_on_write(const at::Tensor& tensor);

Object share(Arguments arguments);
Object digest(Arguments arguments);
Object drop_values(Arguments arguments);

}  // namespace sharpcheck
