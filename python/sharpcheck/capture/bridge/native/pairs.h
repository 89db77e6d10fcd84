#pragma once

#include "python.h"

namespace sharpcheck {

// A C# tensor and its twin.
struct Pair {
  at::Tensor tensor;
  int64_t id;
  Object twin;
};

// A Twins of Python's.
class Pairs {
 public:
  explicit Pairs(const Object& partner);

  // The twin is null if there is none, if the program can write to the tensor unseen, or if it cannot be read in place.
  Pair of(const at::Tensor& tensor) const;
  // Both are null if there is none.
  Object tensor(int64_t id) const { return tensors_.item(id); }
  Object object(int64_t id) const { return objects_.item(id); }
  int64_t reshapings() const;
  // For a result. `beside` is the first of the call's inputs that is on the same device, or null.
  void add(const Pair& made, const Object& site, const Pair* beside);

  // As in checks/tensors.py, these are true only where the full check would find nothing and change nothing.
  bool is_settled_argument(const Pair& pair) const;
  bool is_settled_part(const Pair& pair) const;

 private:
  bool is_settled(const Pair& pair, const Object& notes) const;
  // The call that put it on its device, or null.
  Object place_of(const Object& twin) const;

  Object twins_, tensors_, objects_, exposed_, notes_attribute_, place_attribute_;
};

}  // namespace sharpcheck
