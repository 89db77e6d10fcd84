#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "words.h"

namespace sharpcheck {

// The words of some values, split into their tensors and numbers, which are its leaves, and all the rest.
struct Outline {
  std::vector<int64_t> rest;
  std::vector<Word> kinds;
  // For each leaf, the number's bits or the tensor's handle.
  std::vector<int64_t> leaves;
  // A module in the first place, and the handles in its tree, which are part of the rest. Its id is 0 if there is none.
  int64_t module = 0;
  std::vector<int64_t> held;
  // Each word that points to a handle's tensor or to an array, and for an array the leaf at which it starts.
  std::vector<const int64_t*> handle_words;
  std::vector<std::pair<const int64_t*, size_t>> array_words;

  void clear();
  // Both take in one value, and move past it. They give up on what no plain call is given.
  bool add(const int64_t*& next);
  bool add_without_leaves(const int64_t*& next);

 private:
  enum class Place { kOpen, kClosed, kTree };

  bool add(const int64_t*& next, Place place);
  bool add_to_end(const int64_t*& next, Place place);
  bool add_array(const int64_t*& next);
};

inline const at::Tensor& tensor_at(int64_t handle) { return *reinterpret_cast<const at::Tensor*>(handle); }

}  // namespace sharpcheck
