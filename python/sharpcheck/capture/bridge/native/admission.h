#pragma once

#include <c10/util/ArrayRef.h>

#include <unordered_set>

#include "generators.h"
#include "pairs.h"

namespace sharpcheck {

// What Python has allowed to be repeated since it last heard of an event.
class Admission {
 public:
  explicit Admission(Object ask) : ask_(std::move(ask)) {}

  // Python is asked once for each tensor. For one with a grad it is always asked.
  bool covers(const Object& site, c10::ArrayRef<Pair> given);
  void extend_to(int64_t id);
  void revoke() { is_granted_ = false; }

  const Generators& generators() const { return generators_; }
  bool may_draw_on_gpus() const { return may_draw_on_gpus_; }

 private:
  Object ask_;
  bool is_granted_ = false, may_draw_on_gpus_ = false;
  std::unordered_set<int64_t> tensors_;
  Generators generators_;
  c10::ScalarType default_dtype_ = c10::ScalarType::Undefined;
};

}  // namespace sharpcheck
