#pragma once

#include <cstdint>
#include <optional>

#include "python.h"

namespace sharpcheck {

// What is known of a large tensor's values, for as long as its version stays.
struct Stamp {
  uint32_t version = 0;
  bool is_zero = false;
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> twin;
  uint32_t twin_version = 0;
  const void* twin_memory = nullptr;
};

// Null for a tensor that must be read every time.
Stamp* stamp_of(int64_t id);

// A C# tensor's id. Its stamp is dropped if it has been written since.
int64_t identify(const at::Tensor& tensor);
int64_t storage_id(const at::Tensor& tensor);
inline bool keeps_grad(const at::Tensor& tensor) { return tensor.is_leaf() || tensor.retains_grad(); }
inline bool holds_grad(const at::Tensor& tensor) { return keeps_grad(tensor) && tensor.grad().defined(); }

// An events.TensorView, or None for an undefined tensor.
Object view_of(const at::Tensor& tensor, bool is_parameter);
// Views of the event before the last are let go of.
void begin_event();
// As `take_freed`, at a call for which no views are made.
Object take_freed_after_views();

Object describe_with(Arguments arguments);
Object view(Arguments arguments);
Object leaves(Arguments);
Object reached_leaves(Arguments);
Object take_freed(Arguments);

}  // namespace sharpcheck
