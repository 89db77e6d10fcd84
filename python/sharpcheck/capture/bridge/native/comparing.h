#pragma once

#include "python.h"

namespace sharpcheck {

// Whether its elements can be compared where they lie.
bool is_readable(const at::Tensor& tensor);
// What `agrees` and `is_zero` answer.
bool agree(int64_t id, const at::Tensor& data, bool requires_grad, const at::Tensor& twin);
bool holds_zeros(int64_t id, const at::Tensor& data);

Object read_gpus_in_place(Arguments);
Object agrees(Arguments arguments);
Object is_zero(Arguments arguments);
Object excess(Arguments arguments);
Object largest(Arguments arguments);
Object median_exceeds(Arguments arguments);
Object overwrite(Arguments arguments);

}  // namespace sharpcheck
